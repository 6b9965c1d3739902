#pragma once

#include <memory>
#include <span>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "base/fair_lru.h"
#include "base/mutex.h"
#include "base/tags.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// Radix trees from prompts to the pool rows of their KV, one tree per scope, under one budget. A
// scope is a tenant, and tails go in FairLru's order. Rows that a request still holds outlive their
// eviction. Threads may share a cache.
class PrefixCache {
 public:
  // Stands for one token, and for anything else that its KV depends on.
  using Symbol = uint64_t;

  explicit PrefixCache(int budget_rows);
  ~PrefixCache();

  // The rows of the longest cached prefix.
  Rows Match(const std::string& scope, std::span<const Symbol> symbols);

  // `rows` starts with a row for each symbol, and `dependencies` rise by position. What is already
  // cached keeps its rows.
  void Insert(const std::string& scope, std::span<const Symbol> symbols, const Rows& rows,
              std::span<const Dependency> dependencies = {});

  // A hybrid's recurrent state is kept behind the prefix that led to it, and goes no later.
  struct Resumable {
    Rows prefix;
    Rows state;
  };
  // The longest prefix that has a state. Both are empty if none has.
  Resumable MatchState(const std::string& scope, std::span<const Symbol> symbols);
  // Does nothing unless the whole prefix is cached, and the budget holds both.
  void InsertState(const std::string& scope, std::span<const Symbol> symbols, const Rows& state);

  // Forgets the rows of a cached prefix past its first `keep`, but for those of other prefixes.
  void Trim(const std::string& scope, std::span<const Symbol> symbols, int keep);

  // Drops all that depends on `tag`.
  void Drop(const std::string& tag);
  void DropWhere(const TagTest& test);
  // Drops the scope's least recently used tail. False if it has none.
  bool EvictOne(const std::string& scope);
  void Clear();

  int rows() const;
  Holdings holdings() const;

 private:
  struct Node;

  // The node of the longest cached prefix, which then ends with it; or null. Adds its rows.
  Node* Descend(const std::string& scope, std::span<const Symbol> symbols, Rows& rows)
      REQUIRES(mutex_);
  Node* AddChild(Node& parent, std::span<const Symbol> symbols, Rows rows) REQUIRES(mutex_);
  void Split(Node& node, int length) REQUIRES(mutex_);
  void Touch(Node* node) REQUIRES(mutex_);
  void Remove(Node* node) REQUIRES(mutex_);

  const int budget_rows_;
  mutable Mutex mutex_;
  absl::flat_hash_map<std::string, std::unique_ptr<Node>> roots_ GUARDED_BY(mutex_);
  // Every node but the roots. A node is never older than its children.
  FairLru<Node*> by_age_ GUARDED_BY(mutex_);
  TagIndex<Node*> tags_ GUARDED_BY(mutex_);
};

}  // namespace memshift
