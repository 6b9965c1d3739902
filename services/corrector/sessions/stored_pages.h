#pragma once

#include <deque>
#include <thread>

#include "base/mutex.h"
#include "core/session/pages.h"
#include "services/corrector/chunks/chunk_client.h"

namespace memshift {

// Sessions' pages and manifests in the store. Writes go in order on a thread of their own, so that
// no turn waits for them. Threads may share one.
class StoredPages final : public PageStore {
 public:
  StoredPages(const Model& model, const ChunkClient& store);
  // Finishes the writes, so that the next corrector resumes from them.
  ~StoredPages() override;

  // No erasure could name a session without a user.
  bool Takes(const SessionName& name) const override { return !name.user.empty(); }
  void Write(SessionWrite write) override;
  std::string ReadManifest(const SessionName& name) override;
  std::vector<PageRows::Handle> Read(const SessionName& name,
                                     std::span<const std::string> digests) override;

  void Flush();  // Waits for the writes that are queued.

  // Returns once the store has none of the session's pages, not even from an earlier corrector.
  absl::Status DropSession(const SessionName& session);

 private:
  PageRows::Handle FindQueued(const SessionName& name, const std::string& digest);
  void Loop();
  absl::Status Send(const SessionWrite& write) const;
  absl::Status DropAllBut(const SessionName& session, std::span<const std::string> digests) const;

  const Model& model_;
  const ChunkClient& store_;
  const std::string manifest_digest_;  // the model's, so that no other resumes from its KV
  Mutex mutex_;
  std::deque<SessionWrite> writes_ GUARDED_BY(mutex_);  // The first stays here until it is done.
  size_t queued_bytes_ GUARDED_BY(mutex_) = 0;
  uint64_t finished_ GUARDED_BY(mutex_) = 0;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace memshift
