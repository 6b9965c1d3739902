// Where dropped rows wait to be recalled: in host memory, and then in the store.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/random/random.h"
#include "base/fair_lru.h"
#include "base/mutex.h"
#include "core/kv/chunk.h"
#include "core/session/session.h"

namespace memshift {

// The most tokens of a page. Recalling one of them moves them all, and fewer quantize worse.
inline constexpr int kPageTokens = 64;

using PageParts = std::shared_ptr<const std::vector<std::string>>;  // as a Chunk exports them

struct PageName {
  SessionName session;
  std::string digest;  // random
};

// The tier behind host memory. It may lose any page. Only Read waits for anything.
class PageStore {
 public:
  virtual ~PageStore() = default;

  virtual void Write(const PageName& name, PageParts parts) = 0;
  // Null for each that it cannot give.
  virtual std::vector<PageParts> Read(std::span<const PageName> names) = 0;
  virtual void Drop(const PageName& name) = 0;
};

// Some dropped rows of one session, as a chunk.
struct Page {
  PageName name;
  int tokens;
  size_t bytes;
  // These two are guarded by the cache's mutex.
  PageParts parts;  // null once it has left host memory
  FairLru<Page*>::Place age;
};

// Threads may share one. It must outlive its pages.
class PageCache {
 public:
  // Pages past `host_bytes` go to `store` in FairLru's order, or are lost if that is null.
  PageCache(const Model& model, Codec codec, size_t host_bytes, PageStore* store)
      : model_(model), codec_(codec), host_bytes_(host_bytes), store_(store) {}

  // `rows` is bf16. The page goes from every tier with its last handle.
  absl::StatusOr<std::shared_ptr<const Page>> Put(const SessionName& session, const Chunk& rows);

  // Null for each page that is lost.
  std::vector<PageParts> Fetch(std::span<const Page* const> pages);
  absl::StatusOr<std::shared_ptr<const Chunk>> ToDevice(const Page& page,
                                                        const PageParts& parts) const;

  size_t bytes() const;  // in host memory

 private:
  void Release(Page* page);

  const Model& model_;
  const Codec codec_;
  const size_t host_bytes_;
  PageStore* const store_;

  mutable Mutex mutex_;
  absl::BitGen random_ GUARDED_BY(mutex_);
  FairLru<Page*> by_age_ GUARDED_BY(mutex_);  // those in host memory
};

}  // namespace memshift
