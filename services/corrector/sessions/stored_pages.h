#pragma once

#include <deque>
#include <thread>

#include "base/mutex.h"
#include "core/session/pages.h"
#include "services/corrector/chunks/chunk_client.h"

namespace memshift {

// Sessions' pages in the store. Writes and drops go in order on a thread of their own, so that no
// turn waits for them. Threads may share one.
class StoredPages final : public PageStore {
 public:
  explicit StoredPages(const ChunkClient& store) : store_(store), thread_([this] { Loop(); }) {}
  // Gives up the writes that are left, and tries the drops.
  ~StoredPages() override;

  void Write(const PageName& name, PageParts parts) override;
  std::vector<PageParts> Read(std::span<const PageName> names) override;
  void Drop(const PageName& name) override;

  void Flush();  // Waits for the writes and drops that are queued.

  // Returns once the store has none of the session's pages, not even from an earlier corrector.
  absl::Status DropSession(const SessionName& session);

 private:
  struct Job {
    PageName name;
    PageParts parts;  // null for a drop
    size_t bytes = 0;
  };

  void Loop();

  const ChunkClient& store_;
  Mutex mutex_;
  std::deque<Job> jobs_ GUARDED_BY(mutex_);  // The first stay here until they are done.
  size_t queued_bytes_ GUARDED_BY(mutex_) = 0;
  uint64_t finished_ GUARDED_BY(mutex_) = 0;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace memshift
