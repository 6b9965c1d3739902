#pragma once

#include <list>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "core/kv/chunk.h"

namespace memshift {

// The hot chunks, under a byte budget; the least recently used go first. A chunk that a request
// still holds outlives its eviction. Threads may share a cache.
class ChunkCache {
 public:
  explicit ChunkCache(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Null on a miss. A `tag` that is not empty is added to the chunk's tags, in both calls.
  std::shared_ptr<const Chunk> Find(const std::string& key, const std::string& tag);
  // A chunk larger than the budget is not kept.
  void Insert(const std::string& key, std::shared_ptr<const Chunk> chunk, const std::string& tag);

  // Drops the chunks that have this tag.
  void Drop(const std::string& tag);
  void Clear();

  size_t bytes() const;

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Chunk> chunk;
    absl::flat_hash_set<std::string> tags;
  };
  using Place = std::list<Entry>::iterator;

  void Use(Place entry, const std::string& tag);
  void Remove(Place entry);

  const size_t budget_bytes_;
  mutable absl::Mutex mutex_;
  std::list<Entry> by_age_ ABSL_GUARDED_BY(mutex_);  // oldest first
  absl::flat_hash_map<std::string, Place> by_key_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, absl::flat_hash_set<std::string>> keys_by_tag_
      ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace memshift
