#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "base/mutex.h"
#include "base/ticker.h"
#include "services/memory_store/chunks/chunk_store.h"
#include "services/memory_store/watch/change_log.h"

namespace memshift {

// The pages and manifests from which sessions resume. Threads may share it.
class SessionPages {
 public:
  // Keeps the folder only after a clean stop: a crash may have lost the drop of a page that quotes
  // a deleted note. `notes` must outlive the result.
  static absl::StatusOr<std::unique_ptr<SessionPages>> Open(const ChunkFiles::Options& options,
                                                            const NoteStore& notes,
                                                            absl::Duration ttl);
  ~SessionPages();

  // Where the page belongs. Its session's pages are kept for another `ttl`.
  absl::StatusOr<ChunkStore*> Use(const std::string& tenant, const v1::ChunkName& page);
  absl::Status Drop(const std::string& tenant, const v1::DropPagesRequest& request);

  // Drops the pages that a change concerns. Call it after the change is in the log, or a write
  // could miss both this and CheckUnchanged.
  void OnEvent(const v1::NoteEvent& event);
  // ABORTED if a change after the header's cursor concerns its page.
  static absl::Status CheckUnchanged(const ChangeLog& changes, const std::string& tenant,
                                     const v1::ChunkHeader& header);

  // As in ChunkStore.
  void DropAll() { chunks_->DropAll(); }
  absl::Status Purge(const Interrupt& interrupt) { return chunks_->Purge(interrupt); }
  absl::Status Erase(const std::set<std::string>& owners, const Interrupt& interrupt);

  const ChunkStore& chunks() const { return *chunks_; }

 private:
  SessionPages(std::unique_ptr<ChunkStore> chunks, std::filesystem::path mark, absl::Duration ttl);

  void DropExpired();

  const std::unique_ptr<ChunkStore> chunks_;
  const std::filesystem::path mark_;  // of a clean stop
  const absl::Duration ttl_;
  Mutex mutex_;
  std::map<std::string, absl::Time> expiries_ GUARDED_BY(mutex_);  // by SessionKey
  std::optional<Ticker> ticker_;
};

}  // namespace memshift
