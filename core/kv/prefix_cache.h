#pragma once

#include <list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// Radix trees from prompts to the pool rows of their KV, one tree per scope, under one budget. The
// least recently used tails go first. Rows that a request still holds outlive their eviction.
// Threads may share a cache.
class PrefixCache {
 public:
  // Stands for one token, and for anything else that its KV depends on.
  using Symbol = uint64_t;

  // Says that the KV from `position` on has attended to something that may later be withdrawn.
  struct Dependency {
    int position;
    std::string tag;
  };

  explicit PrefixCache(int budget_rows);
  ~PrefixCache();

  // The rows of the longest cached prefix.
  Rows Match(const std::string& scope, std::span<const Symbol> symbols);

  // `rows` starts with a row for each symbol, and `dependencies` rise by position. What is already
  // cached keeps its rows.
  void Insert(const std::string& scope, std::span<const Symbol> symbols, const Rows& rows,
              std::span<const Dependency> dependencies = {});

  // Forgets the rows of a cached prefix past its first `keep`, but for those of other prefixes.
  void Trim(const std::string& scope, std::span<const Symbol> symbols, int keep);

  // Drops all that depends on `tag`.
  void Drop(const std::string& tag);
  // Drops the least recently used tail. False if the cache is empty.
  bool EvictOne();
  void Clear();

  int rows() const;

 private:
  struct Node;

  Node* AddChild(Node& parent, std::span<const Symbol> symbols, Rows rows);
  void Split(Node& node, int length);
  void Touch(Node* node);
  void Remove(Node* node);

  const int budget_rows_;
  mutable absl::Mutex mutex_;
  absl::flat_hash_map<std::string, std::unique_ptr<Node>> roots_ ABSL_GUARDED_BY(mutex_);
  // Every node but the roots, oldest first. A node is never older than its children.
  std::list<Node*> by_age_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, absl::flat_hash_set<Node*>> tagged_ ABSL_GUARDED_BY(mutex_);
  int rows_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace memshift
