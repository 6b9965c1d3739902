// Where the pages of sessions wait between turns: in host memory, and in the store.
#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/fair_lru.h"
#include "base/mutex.h"
#include "core/model/page_rows.h"
#include "core/session/session.h"

namespace memshift {

// Some rows of one session.
struct Page {
  std::string tenant;
  std::string digest;  // random
  // Whether the store has it, or is about to.
  std::shared_ptr<std::atomic<bool>> is_stored;

  // These are guarded by the cache's mutex.
  mutable PageRows::Handle rows;   // as they were saved; null while it is not in host memory
  mutable PageRows::Handle moved;  // their last copy at other positions, or null
  mutable FairLru<const Page*>::Place age;
};

// A session as of one turn, for the store.
struct SessionWrite {
  struct NewPage {
    std::string digest;
    PageRows::Handle rows;
    std::shared_ptr<std::atomic<bool>> is_stored;  // to clear if the write fails
  };

  SessionName name;
  std::string cursor;  // as in TurnOptions
  std::vector<std::string> tags;
  std::vector<NewPage> pages;
  std::string manifest;
  std::vector<std::string> digests;  // of all its pages. Any others may go.
};

// The tier behind host memory. It may lose anything. Only reading waits.
class PageStore {
 public:
  virtual ~PageStore() = default;

  virtual bool Takes(const SessionName& name) const = 0;
  virtual void Write(SessionWrite write) = 0;
  // Empty if it has none.
  virtual std::string ReadManifest(const SessionName& name) = 0;
  // Null for each that it cannot give.
  virtual std::vector<PageRows::Handle> Read(const SessionName& name,
                                             std::span<const std::string> digests) = 0;
};

// Threads may share one. It must outlive its pages.
class PageCache {
 public:
  // Pages past `host_bytes` leave host memory in FairLru's order, once no turn or answer reads
  // them. `store` may be null.
  PageCache(size_t host_bytes, PageStore* store) : host_bytes_(host_bytes), store_(store) {}

  // Null unless it takes this session.
  PageStore* StoreOf(const SessionName& name) const {
    return store_ != nullptr && store_->Takes(name) ? store_ : nullptr;
  }

  // A page leaves host memory with its last handle.
  std::shared_ptr<const Page> Put(const std::string& tenant, PageRows::Handle rows);
  std::shared_ptr<const Page> NameStored(const std::string& tenant, std::string digest);

  struct Copies {
    PageRows::Handle rows;
    PageRows::Handle moved;
  };
  Copies Find(const Page& page);  // in host memory alone
  void Keep(const Page& page, Copies copies);

  size_t bytes() const;  // in host memory

 private:
  std::shared_ptr<const Page> Make(const std::string& tenant, std::string digest, bool is_stored);
  Copies Remove(const Page& page) REQUIRES(mutex_);

  const size_t host_bytes_;
  PageStore* const store_;

  mutable Mutex mutex_;
  FairLru<const Page*> by_age_ GUARDED_BY(mutex_);  // those in host memory
};

}  // namespace memshift
