#pragma once

#include <array>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/time/clock.h"
#include "base/mutex.h"
#include "core/reuse/kv_memory.h"
#include "core/text/words/text_units.h"

namespace memshift {

// Where a unit of text has stood in one owner's prompts.
struct Sighting {
  // Notes change places. An instruction may stand in a second one, as in another agent's prompt or
  // when the sections around it come or go.
  bool moves() const { return place_count > places.size(); }
  void Add(const UnitPlace& place);

  std::array<UnitPlace, 2> places;  // the first that are apart
  uint8_t place_count = 0;
  bool was_queued = false;  // for encoding, ahead of its use
};

// One owner's, by the units' hashes. They are in two generations, of which the older goes when the
// newer is full. The KV that has `tag` goes with them. Threads may share one.
class Sightings {
 public:
  using ByHash = absl::flat_hash_map<uint64_t, Sighting>;
  static constexpr size_t kLeastBytes = 512;

  Sightings(KvMemory& memory, std::string tag) : memory_(memory), tag_(std::move(tag)) {}
  ~Sightings();

  // With no place if the unit is new.
  Sighting Find(uint64_t hash) const;
  // Returns the bytes that it then takes, which stay within `room`.
  size_t Put(const ByHash& sightings, size_t room);

  const std::string& tag() const { return tag_; }
  absl::Time since() const { return since_; }

 private:
  const absl::Time since_ = absl::Now();
  KvMemory& memory_;
  const std::string tag_;
  mutable Mutex mutex_;
  ByHash newer_ GUARDED_BY(mutex_);
  ByHash older_ GUARDED_BY(mutex_);
};

}  // namespace memshift
