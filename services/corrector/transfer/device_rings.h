#pragma once

#include <memory>
#include <vector>

#include "base/mutex.h"
#include "client/cpp/shared_ring.h"
#include "kernels/device.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

// GPU memory through which one stream at a time hands its blocks to a worker on this host. It has
// a SharedRing's slots, and goes by that ring's count of consumed blocks.
struct DeviceRing {
  static constexpr size_t kHeaderBytes = 256;
  static constexpr size_t kSlotBytes = 8 << 20;  // Each block costs both sides a wait for the GPU.

  static size_t OffsetOf(uint64_t block) {
    return kHeaderBytes + block % SharedRing::kSlots * kSlotBytes;
  }

  Buffer memory;
  v1::DeviceMemory description;
};

// The corrector owns the rings and never frees one while it runs, since workers keep them open. A
// worker that gives up therefore never has memory that a stream might still write. Threads may
// share it.
class DeviceRings {
 public:
  explicit DeviceRings(Backend& backend) : backend_(backend), by_rank_(backend.ranks()) {}

  // Null if the device shares no memory, or none is free. The ring returns when its holder lets go.
  std::shared_ptr<const DeviceRing> Take(int rank);

 private:
  struct OfRank {
    std::vector<std::unique_ptr<DeviceRing>> all;
    std::vector<const DeviceRing*> idle;
  };

  static absl::StatusOr<std::unique_ptr<DeviceRing>> Create(Device& device);

  Backend& backend_;
  Mutex mutex_;
  std::vector<OfRank> by_rank_ GUARDED_BY(mutex_);
};

}  // namespace memshift
