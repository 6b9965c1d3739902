#pragma once

#include <algorithm>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"
#include "base/fair_lru.h"
#include "core/kv/tags.h"

namespace memshift {

// Values that know their bytes(), under a byte budget; they go in FairLru's order. A value
// that a request still holds outlives its eviction. Threads may share a cache.
template <typename Value>
class LruCache {
 public:
  explicit LruCache(size_t budget_bytes) : budget_bytes_(budget_bytes) {}

  // Null on a miss. A `tag` that is not empty is added to the value's tags, in both calls.
  std::shared_ptr<const Value> Find(const std::string& key, const std::string& tag) {
    const absl::MutexLock lock(&mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return nullptr;
    Use(found->second, tag);
    return found->second->value.value;
  }

  // A value larger than the budget is not kept.
  void Insert(const std::string& tenant, const std::string& key, std::shared_ptr<const Value> value,
              const std::string& tag) {
    const size_t size = value->bytes();
    if (size > budget_bytes_) return;
    const absl::MutexLock lock(&mutex_);
    const auto [place, added] = by_key_.try_emplace(key);
    if (added) place->second = evictable_.Add(tenant, {key, std::move(value)}, size);
    Use(place->second, tag);
    while (evictable_.size() + pinned_.size() > budget_bytes_) Remove(evictable_.NextToGo());
  }

  // A pinned value is dropped but never evicted. False if it is not here to be pinned, or pins
  // would take over half of the budget.
  bool SetPinned(const std::string& key, bool pinned) {
    const absl::MutexLock lock(&mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return !pinned;
    const Place old = found->second;
    if (old->value.pinned == pinned) return true;
    if (pinned && pinned_.size() + old->size > budget_bytes_ / 2) return false;
    old->value.pinned = pinned;
    found->second = OrderOf(pinned).Add(old->tenant->first, std::move(old->value), old->size);
    OrderOf(!pinned).Remove(old);
    return true;
  }

  // Drops the values that have this tag.
  void Drop(const std::string& tag) {
    const absl::MutexLock lock(&mutex_);
    for (auto found = keys_by_tag_.find(tag); found != keys_by_tag_.end();
         found = keys_by_tag_.find(tag)) {
      Remove(by_key_.at(*found->second.begin()));
    }
  }

  void DropWhere(const TagTest& test) {
    mutex_.Lock();
    const std::vector<std::string> tags = TagsWhere(keys_by_tag_, test);
    mutex_.Unlock();
    for (const std::string& tag : tags) Drop(tag);
  }

  // Drops the values whose key starts so.
  void DropPrefix(const std::string& prefix) {
    const absl::MutexLock lock(&mutex_);
    const auto starts = [&](const std::string& key) { return key.starts_with(prefix); };
    for (const std::string& key : TagsWhere(by_key_, starts)) Remove(by_key_.at(key));
  }

  // False if nothing can go, in both.
  bool EvictOne() {
    const absl::MutexLock lock(&mutex_);
    if (evictable_.empty()) return false;
    Remove(evictable_.NextToGo());
    return true;
  }
  bool EvictOne(const std::string& tenant) {
    const absl::MutexLock lock(&mutex_);
    if (!evictable_.has(tenant)) return false;
    Remove(evictable_.OldestOf(tenant));
    return true;
  }

  void Clear() { DropPrefix(""); }

  size_t bytes() const {
    const absl::MutexLock lock(&mutex_);
    return evictable_.size() + pinned_.size();
  }
  Holdings holdings() const {
    const absl::MutexLock lock(&mutex_);
    return evictable_.holdings();
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    absl::flat_hash_set<std::string> tags;
    bool pinned = false;
  };
  using Place = FairLru<Entry>::Place;

  FairLru<Entry>& OrderOf(bool pinned) { return pinned ? pinned_ : evictable_; }

  void Use(Place place, const std::string& tag) {
    Entry& entry = place->value;
    OrderOf(entry.pinned).Touch(place);
    if (!tag.empty() && entry.tags.insert(tag).second) keys_by_tag_[tag].insert(entry.key);
  }

  void Remove(Place place) {
    const Entry& entry = place->value;
    for (const std::string& tag : entry.tags) {
      const auto found = keys_by_tag_.find(tag);
      found->second.erase(entry.key);
      if (found->second.empty()) keys_by_tag_.erase(found);
    }
    by_key_.erase(entry.key);
    OrderOf(entry.pinned).Remove(place);
  }

  const size_t budget_bytes_;
  mutable absl::Mutex mutex_;
  FairLru<Entry> evictable_ ABSL_GUARDED_BY(mutex_);
  FairLru<Entry> pinned_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, Place> by_key_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, absl::flat_hash_set<std::string>> keys_by_tag_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace memshift
