#pragma once

#include <map>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "base/ticker.h"
#include "services/memory_store/chunks/chunk_store.h"

namespace memshift {

// The rows that sessions have dropped. Correctors drop their pages themselves; the expiry here is
// for those of one that crashed. Threads may share it.
class SessionPages {
 public:
  // Empties the folder: a store's restart ends every session.
  static absl::StatusOr<std::unique_ptr<SessionPages>> Open(const ChunkFiles::Options& options,
                                                            absl::Duration ttl);

  // Where the page belongs. Its session's pages are kept for another `ttl`.
  absl::StatusOr<ChunkStore*> Use(const std::string& tenant, const v1::ChunkName& page);
  absl::Status Drop(const std::string& tenant, const v1::DropPagesRequest& request);

  // As in ChunkStore.
  void DropOwners(const std::set<std::string>& owners) { chunks_->DropOwners(owners); }
  absl::Status Purge(const Interrupt& interrupt) { return chunks_->Purge(interrupt); }
  absl::Status Erase(const std::set<std::string>& owners, const Interrupt& interrupt);

  const ChunkStore& chunks() const { return *chunks_; }

 private:
  SessionPages(std::unique_ptr<ChunkStore> chunks, absl::Duration ttl)
      : chunks_(std::move(chunks)), ttl_(ttl) {}

  void DropExpired();

  const std::unique_ptr<ChunkStore> chunks_;
  const absl::Duration ttl_;
  Mutex mutex_;
  std::map<std::string, absl::Time> expiries_ GUARDED_BY(mutex_);  // by SessionKey
  Ticker ticker_{absl::Seconds(1), [this] { DropExpired(); }};
};

}  // namespace memshift
