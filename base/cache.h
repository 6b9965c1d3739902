#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/fair_lru.h"
#include "base/mutex.h"
#include "base/tags.h"

namespace memshift {

// Values by key, under a budget in any unit; they go in FairLru's order. A value that a request
// still holds outlives its eviction. Threads may share a cache.
template <typename Value>
class Cache {
 public:
  struct Evicted {
    std::string tenant;
    std::string key;
    std::shared_ptr<Value> value;
    absl::flat_hash_set<std::string> tags;
  };

  explicit Cache(int64_t budget = INT64_MAX) : budget_(budget) {}

  // Null on a miss. A `tag` that is not empty is added to the value's tags, in both calls.
  std::shared_ptr<Value> Find(const std::string& key, const std::string& tag = "") {
    const MutexLock lock(mutex_);
    const auto found = by_key_.find(key);
    return found == by_key_.end() ? nullptr : Use(found->second, tag);
  }

  // Returns the key's value, which is the earlier one if it had one. A value that is larger than
  // the budget is not kept. What has no room is added to `evicted`, if that is not null.
  std::shared_ptr<Value> Insert(const std::string& tenant, const std::string& key,
                                std::shared_ptr<Value> value, int64_t size,
                                const std::string& tag = "",
                                std::vector<Evicted>* evicted = nullptr) {
    if (size > budget_) {
      if (evicted != nullptr) evicted->push_back({tenant, key, value, {tag}});
      return value;
    }
    const MutexLock lock(mutex_);
    const auto [place, added] = by_key_.try_emplace(key);
    if (added) place->second = evictable_.Add(tenant, {key, value}, size);
    value = Use(place->second, tag);
    Shrink(evicted);
    return value;
  }

  void Resize(const std::string& key, int64_t size) {
    const MutexLock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found != by_key_.end()) OrderOf(found->second->value.pinned).Resize(found->second, size);
    Shrink();
  }

  // A pinned value is dropped but never evicted. False if it is not here to be pinned, or pins
  // would take over half of the budget.
  bool SetPinned(const std::string& key, bool pinned) {
    const MutexLock lock(mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return !pinned;
    const Place old = found->second;
    if (old->value.pinned == pinned) return true;
    if (pinned && pinned_.size() + old->size > budget_ / 2) return false;
    old->value.pinned = pinned;
    found->second = OrderOf(pinned).Add(old->tenant->first, std::move(old->value), old->size);
    OrderOf(!pinned).Remove(old);
    return true;
  }

  // These drop by key.
  void Erase(const std::string& key) {
    const MutexLock lock(mutex_);
    if (const auto found = by_key_.find(key); found != by_key_.end()) Remove(found->second);
  }
  void EraseWhere(const TagTest& keys) {
    const MutexLock lock(mutex_);
    for (const std::string& key : KeysWhere(by_key_, keys)) Remove(by_key_.at(key));
  }
  void Clear() { EraseWhere({}); }

  void EraseIf(const std::function<bool(const Value&)>& test) {
    const MutexLock lock(mutex_);
    for (auto next = by_key_.begin(); next != by_key_.end();) {
      if (const Place place = (next++)->second; test(*place->value.value)) Remove(place);
    }
  }

  // These drop by tag.
  void Drop(const std::string& tag) {
    const MutexLock lock(mutex_);
    DropLocked(tag);
  }
  void DropWhere(const TagTest& test) {
    const MutexLock lock(mutex_);
    for (const std::string& tag : tags_.Where(test)) DropLocked(tag);
  }

  void DropUnusedSince(absl::Time time) {
    const MutexLock lock(mutex_);
    for (const auto& [tenant, size] : evictable_.holdings()) {
      while (evictable_.has(tenant) && evictable_.OldestOf(tenant)->used < time)
        Remove(evictable_.OldestOf(tenant));
    }
  }

  // False if nothing can go, in both.
  bool EvictOne() {
    const MutexLock lock(mutex_);
    if (evictable_.empty()) return false;
    Remove(evictable_.NextToGo());
    return true;
  }
  bool EvictOne(const std::string& tenant) {
    const MutexLock lock(mutex_);
    if (!evictable_.has(tenant)) return false;
    Remove(evictable_.OldestOf(tenant));
    return true;
  }

  int64_t size() const {
    const MutexLock lock(mutex_);
    return evictable_.size() + pinned_.size();
  }
  Holdings holdings() const {
    const MutexLock lock(mutex_);
    return evictable_.holdings();
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Value> value;
    absl::flat_hash_set<std::string> tags;
    bool pinned = false;
  };
  using Place = FairLru<Entry>::Place;

  FairLru<Entry>& OrderOf(bool pinned) REQUIRES(mutex_) { return pinned ? pinned_ : evictable_; }

  std::shared_ptr<Value> Use(Place place, const std::string& tag) REQUIRES(mutex_) {
    Entry& entry = place->value;
    OrderOf(entry.pinned).Touch(place);
    if (!tag.empty() && entry.tags.insert(tag).second) tags_.Add(tag, entry.key);
    return entry.value;
  }

  void Shrink(std::vector<Evicted>* evicted = nullptr) REQUIRES(mutex_) {
    while (evictable_.size() + pinned_.size() > budget_) {
      const Place place = evictable_.NextToGo();
      const Entry& entry = place->value;
      if (evicted != nullptr)
        evicted->push_back({place->tenant->first, entry.key, entry.value, entry.tags});
      Remove(place);
    }
  }

  void DropLocked(const std::string& tag) REQUIRES(mutex_) {
    while (const std::string* key = tags_.Find(tag)) Remove(by_key_.at(*key));
  }

  void Remove(Place place) REQUIRES(mutex_) {
    const Entry& entry = place->value;
    for (const std::string& tag : entry.tags) tags_.Remove(tag, entry.key);
    by_key_.erase(entry.key);
    OrderOf(entry.pinned).Remove(place);
  }

  const int64_t budget_;

  mutable Mutex mutex_;
  FairLru<Entry> evictable_ GUARDED_BY(mutex_);
  FairLru<Entry> pinned_ GUARDED_BY(mutex_);
  std::map<std::string, Place> by_key_ GUARDED_BY(mutex_);
  TagIndex<std::string> tags_ GUARDED_BY(mutex_);
};

}  // namespace memshift
