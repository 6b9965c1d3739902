#include "core/kv/chunk_cache.h"

namespace memshift {

std::shared_ptr<const Chunk> ChunkCache::Find(const std::string& key, const std::string& tag) {
  const absl::MutexLock lock(&mutex_);
  const auto found = by_key_.find(key);
  if (found == by_key_.end()) return nullptr;
  Use(found->second, tag);
  return found->second->chunk;
}

void ChunkCache::Insert(const std::string& key, std::shared_ptr<const Chunk> chunk,
                        const std::string& tag) {
  if (chunk->bytes() > budget_bytes_) return;
  const absl::MutexLock lock(&mutex_);
  const auto [place, added] = by_key_.try_emplace(key);
  if (added) {
    bytes_ += chunk->bytes();
    place->second = by_age_.insert(by_age_.end(), {key, std::move(chunk)});
  }
  Use(place->second, tag);
  while (bytes_ > budget_bytes_) Remove(by_age_.begin());
}

void ChunkCache::Drop(const std::string& tag) {
  const absl::MutexLock lock(&mutex_);
  for (auto found = keys_by_tag_.find(tag); found != keys_by_tag_.end();
       found = keys_by_tag_.find(tag)) {
    Remove(by_key_.at(*found->second.begin()));
  }
}

void ChunkCache::Clear() {
  const absl::MutexLock lock(&mutex_);
  while (!by_age_.empty()) Remove(by_age_.begin());
}

size_t ChunkCache::bytes() const {
  const absl::MutexLock lock(&mutex_);
  return bytes_;
}

void ChunkCache::Use(Place entry, const std::string& tag) {
  by_age_.splice(by_age_.end(), by_age_, entry);
  if (!tag.empty() && entry->tags.insert(tag).second) keys_by_tag_[tag].insert(entry->key);
}

void ChunkCache::Remove(Place entry) {
  for (const std::string& tag : entry->tags) {
    const auto found = keys_by_tag_.find(tag);
    found->second.erase(entry->key);
    if (found->second.empty()) keys_by_tag_.erase(found);
  }
  bytes_ -= entry->chunk->bytes();
  by_key_.erase(entry->key);
  by_age_.erase(entry);
}

}  // namespace memshift
