#include "services/corrector/prompt/sightings.h"

#include <algorithm>
#include <functional>

namespace memshift {

void Sighting::Add(const UnitPlace& place) {
  const auto is_apart = [&](const UnitPlace& known) { return known.IsApartFrom(place); };
  if (moves() || !std::all_of(places.begin(), places.begin() + place_count, is_apart)) return;
  if (place_count < places.size()) places[place_count] = place;
  ++place_count;
}

Sightings::~Sightings() { memory_.Withdraw({tag_, std::bind_front(std::equal_to(), tag_)}); }

Sighting Sightings::Find(uint64_t hash) const {
  const MutexLock lock(mutex_);
  for (const ByHash* generation : {&newer_, &older_}) {
    if (const auto found = generation->find(hash); found != generation->end()) return found->second;
  }
  return {};
}

size_t Sightings::Put(const ByHash& sightings, size_t room) {
  constexpr size_t kBytesPerSlot = sizeof(ByHash::value_type) + 1;
  const MutexLock lock(mutex_);
  for (const auto& [hash, sighting] : sightings) {
    // A map has up to 16 slots for 7 entries.
    if (newer_.size() >= room / kBytesPerSlot / 2 * 7 / 16) older_ = std::exchange(newer_, {});
    newer_[hash] = sighting;
  }
  return kLeastBytes + (newer_.capacity() + older_.capacity()) * kBytesPerSlot;
}

}  // namespace memshift
