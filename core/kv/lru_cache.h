#pragma once

#include <algorithm>
#include <list>
#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/synchronization/mutex.h"

namespace memshift {

// Values that know their bytes(), under a byte budget; the least recently used go first. A value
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
    return found->second->value;
  }

  // A value larger than the budget is not kept.
  void Insert(const std::string& key, std::shared_ptr<const Value> value, const std::string& tag) {
    if (value->bytes() > budget_bytes_) return;
    const absl::MutexLock lock(&mutex_);
    const auto [place, added] = by_key_.try_emplace(key);
    if (added) {
      bytes_ += value->bytes();
      place->second = by_age_.insert(by_age_.end(), {key, std::move(value)});
    }
    Use(place->second, tag);
    while (bytes_ > budget_bytes_) RemoveOldest();
  }

  // A pinned value is dropped but never evicted. False if it is not here to be pinned, or pins
  // would take over half of the budget.
  bool SetPinned(const std::string& key, bool pinned) {
    const absl::MutexLock lock(&mutex_);
    const auto found = by_key_.find(key);
    if (found == by_key_.end()) return !pinned;
    Entry& entry = *found->second;
    if (entry.pinned == pinned) return true;
    const size_t size = entry.value->bytes();
    if (pinned && pinned_bytes_ + size > budget_bytes_ / 2) return false;
    pinned_bytes_ = pinned ? pinned_bytes_ + size : pinned_bytes_ - size;
    entry.pinned = pinned;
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

  // Drops the values whose key, or any of whose tags, starts so.
  void DropPrefix(const std::string& prefix) {
    const absl::MutexLock lock(&mutex_);
    const auto starts = [&](const std::string& name) { return name.starts_with(prefix); };
    for (auto next = by_age_.begin(); next != by_age_.end();) {
      const Place entry = next++;
      if (starts(entry->key) || std::ranges::any_of(entry->tags, starts)) Remove(entry);
    }
  }

  // False if nothing can go.
  bool EvictOne() {
    const absl::MutexLock lock(&mutex_);
    if (bytes_ == pinned_bytes_) return false;
    RemoveOldest();
    return true;
  }

  void Clear() { DropPrefix(""); }

  size_t bytes() const {
    const absl::MutexLock lock(&mutex_);
    return bytes_;
  }

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<const Value> value;
    absl::flat_hash_set<std::string> tags;
    bool pinned = false;
  };
  using Place = typename std::list<Entry>::iterator;

  void Use(Place entry, const std::string& tag) {
    by_age_.splice(by_age_.end(), by_age_, entry);
    if (!tag.empty() && entry->tags.insert(tag).second) keys_by_tag_[tag].insert(entry->key);
  }

  void RemoveOldest() {
    while (by_age_.front().pinned) Use(by_age_.begin(), "");
    Remove(by_age_.begin());
  }

  void Remove(Place entry) {
    if (entry->pinned) pinned_bytes_ -= entry->value->bytes();
    for (const std::string& tag : entry->tags) {
      const auto found = keys_by_tag_.find(tag);
      found->second.erase(entry->key);
      if (found->second.empty()) keys_by_tag_.erase(found);
    }
    bytes_ -= entry->value->bytes();
    by_key_.erase(entry->key);
    by_age_.erase(entry);
  }

  const size_t budget_bytes_;
  mutable absl::Mutex mutex_;
  std::list<Entry> by_age_ ABSL_GUARDED_BY(mutex_);  // oldest first
  absl::flat_hash_map<std::string, Place> by_key_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, absl::flat_hash_set<std::string>> keys_by_tag_
      ABSL_GUARDED_BY(mutex_);
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t pinned_bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace memshift
