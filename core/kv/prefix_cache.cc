#include "core/kv/prefix_cache.h"

#include <algorithm>

namespace memshift {
namespace {

// Messages that begin alike all leave a tag where they begin. Past this many, that place starts
// afresh.
constexpr size_t kMostTags = 256;
// A state is a leaf of these. A salted token is one by a chance of 2^-64.
constexpr PrefixCache::Symbol kStateSymbol = UINT64_MAX;

}  // namespace

struct PrefixCache::Node {
  Node* parent = nullptr;
  std::string scope;  // of a root
  std::vector<Symbol> symbols;
  Rows rows;
  absl::flat_hash_set<std::string> tags;  // that begin at this node's first symbol
  absl::flat_hash_map<Symbol, std::unique_ptr<Node>> children;
  FairLru<Node*>::Place age;

  Node* Child(Symbol first) const {
    const auto found = children.find(first);
    return found == children.end() ? nullptr : found->second.get();
  }
  int CommonLength(std::span<const Symbol> other) const {
    return std::ranges::mismatch(symbols, other).in1 - symbols.begin();
  }
};

PrefixCache::PrefixCache(int budget_rows) : budget_rows_(budget_rows) {}

PrefixCache::~PrefixCache() { Clear(); }

PrefixCache::Node* PrefixCache::Descend(const std::string& scope, std::span<const Symbol> symbols,
                                        Rows& rows) {
  const auto root = roots_.find(scope);
  if (root == roots_.end()) return nullptr;
  Node* node = root->second.get();
  while (rows.size() < symbols.size()) {
    Node* child = node->Child(symbols[rows.size()]);
    if (child == nullptr) break;
    node = child;
    const int common = node->CommonLength(symbols.subspan(rows.size()));
    rows.Append(node->rows.Share(0, common));
    if (common < node->symbols.size()) {
      // The unmatched tail keeps its own age.
      Split(*node, common);
      break;
    }
  }
  Touch(node);
  return node;
}

Rows PrefixCache::Match(const std::string& scope, std::span<const Symbol> symbols) {
  const MutexLock lock(mutex_);
  Rows rows;
  Descend(scope, symbols, rows);
  return rows;
}

PrefixCache::Resumable PrefixCache::MatchState(const std::string& scope,
                                               std::span<const Symbol> symbols) {
  const MutexLock lock(mutex_);
  Rows rows;
  for (Node* node = Descend(scope, symbols, rows); node != nullptr; node = node->parent) {
    if (Node* state = node->Child(kStateSymbol)) {
      Touch(state);
      return {std::move(rows), state->rows.Share(0, state->rows.size())};
    }
    rows.Truncate(rows.size() - node->symbols.size());
  }
  return {};
}

void PrefixCache::InsertState(const std::string& scope, std::span<const Symbol> symbols,
                              const Rows& state) {
  if (symbols.empty() || symbols.size() + state.size() > budget_rows_) return;
  const MutexLock lock(mutex_);
  Rows rows;
  Node* node = Descend(scope, symbols, rows);
  if (rows.size() < symbols.size() || node->Child(kStateSymbol) != nullptr) return;
  Touch(AddChild(*node, std::vector(state.size(), kStateSymbol), state.Share(0, state.size())));
  while (by_age_.size() > budget_rows_) Remove(by_age_.NextToGo()->value);
}

void PrefixCache::Insert(const std::string& scope, std::span<const Symbol> symbols,
                         const Rows& rows, std::span<const Dependency> dependencies) {
  const int size = std::min<int>(symbols.size(), budget_rows_);
  if (size == 0) return;
  const MutexLock lock(mutex_);
  auto& root = roots_[scope];
  if (root == nullptr) root.reset(new Node{.scope = scope});
  Node* node = root.get();
  auto dependency = dependencies.begin();
  Node* crowded = nullptr;
  for (int at = 0; at < size; at += node->symbols.size()) {
    // A node starts at each dependency, so that dropping one drops nothing before it.
    const auto next = std::find_if(dependency, dependencies.end(),
                                   [&](const Dependency& later) { return later.position > at; });
    const int end = next == dependencies.end() ? size : std::min(size, next->position);
    const auto stretch = symbols.subspan(at, end - at);
    if (Node* child = node->Child(symbols[at])) {
      node = child;
      const int common = node->CommonLength(stretch);
      if (common < node->symbols.size()) Split(*node, common);
    } else {
      node = AddChild(*node, stretch, rows.Share(at, stretch.size()));
    }
    for (; dependency != next; ++dependency) {
      node->tags.insert(dependency->tag);
      tags_.Add(dependency->tag, node);
    }
    if (crowded == nullptr && node->tags.size() > kMostTags + dependencies.size()) crowded = node;
  }
  Touch(node);
  if (crowded != nullptr) Remove(crowded);
  while (by_age_.size() > budget_rows_) Remove(by_age_.NextToGo()->value);
}

void PrefixCache::Trim(const std::string& scope, std::span<const Symbol> symbols, int keep) {
  const MutexLock lock(mutex_);
  const auto root = roots_.find(scope);
  if (root == roots_.end()) return;
  Node* node = root->second.get();
  int end = 0;  // of `node`
  while (Node* child = end < symbols.size() ? node->Child(symbols[end]) : nullptr) {
    if (child->CommonLength(symbols.subspan(end)) < child->symbols.size()) return;
    node = child;
    end += node->symbols.size();
  }
  while (end > keep && node->children.empty()) {
    const int start = end - node->symbols.size();
    if (start < keep) {
      Split(*node, keep - start);
      return Remove(node->children.begin()->second.get());
    }
    Remove(std::exchange(node, node->parent));
    end = start;
  }
}

void PrefixCache::Drop(const std::string& tag) {
  const MutexLock lock(mutex_);
  while (Node* const* node = tags_.Find(tag)) Remove(*node);
}

void PrefixCache::DropWhere(const TagTest& test) {
  const MutexLock lock(mutex_);
  for (const std::string& tag : tags_.Where(test)) {
    while (Node* const* node = tags_.Find(tag)) Remove(*node);
  }
}

bool PrefixCache::EvictOne(const std::string& scope) {
  const MutexLock lock(mutex_);
  if (!by_age_.has(scope)) return false;
  Remove(by_age_.OldestOf(scope)->value);
  return true;
}

void PrefixCache::Clear() {
  const MutexLock lock(mutex_);
  while (!by_age_.empty()) Remove(by_age_.NextToGo()->value);
}

int PrefixCache::rows() const {
  const MutexLock lock(mutex_);
  return by_age_.size();
}

Holdings PrefixCache::holdings() const {
  const MutexLock lock(mutex_);
  return by_age_.holdings();
}

PrefixCache::Node* PrefixCache::AddChild(Node& parent, std::span<const Symbol> symbols, Rows rows) {
  rows.SetIdle(true);
  auto& child = parent.children[symbols.front()];
  child.reset(new Node{
      .parent = &parent, .symbols = {symbols.begin(), symbols.end()}, .rows = std::move(rows)});
  child->age = parent.parent == nullptr
                   ? by_age_.Add(parent.scope, child.get(), symbols.size())
                   : by_age_.AddBefore(parent.age, child.get(), symbols.size());
  return child.get();
}

void PrefixCache::Split(Node& node, int length) {
  auto children = std::exchange(node.children, {});
  Node* tail = AddChild(node, std::span(node.symbols).subspan(length),
                        node.rows.Share(length, node.rows.size() - length));
  tail->children = std::move(children);
  for (auto& [first, child] : tail->children) child->parent = tail;
  // Copies, so that a short head does not keep a long prompt's capacity.
  node.symbols = {node.symbols.begin(), node.symbols.begin() + length};
  node.rows = node.rows.Share(0, length);
  node.rows.SetIdle(true);
  by_age_.Resize(node.age, length);
}

void PrefixCache::Touch(Node* node) {
  for (; node->parent != nullptr; node = node->parent) {
    by_age_.Touch(node->age);
  }
}

// Leaves first and without recursion, since a tree can be as deep as a prompt is long.
void PrefixCache::Remove(Node* node) {
  Node* const above = node->parent;
  while (node != above) {
    if (!node->children.empty()) {
      node = node->children.begin()->second.get();
      continue;
    }
    for (const std::string& tag : node->tags) tags_.Remove(tag, node);
    by_age_.Remove(node->age);
    const Symbol first = node->symbols.front();
    node = node->parent;
    node->children.erase(first);
  }
  if (above->parent == nullptr && above->children.empty()) roots_.erase(roots_.find(above->scope));
}

}  // namespace memshift
