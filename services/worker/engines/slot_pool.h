#pragma once

#include <set>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "base/mutex.h"
#include "base/status.h"

namespace memshift {

// Deals out a llama-server's slots, one to each answer. Threads may share a pool.
class SlotPool {
 public:
  void Resize(int slots) {
    const MutexLock lock(mutex_);
    slots_ = slots;
  }

  absl::StatusOr<int> Take(const Interrupt& interrupt) {
    const auto has_free = [this]() REQUIRES(mutex_) { return taken_.size() < slots_; };
    const MutexLock lock(mutex_);
    while (!mutex_.Await(has_free, kInterruptPeriod)) {
      RETURN_IF_ERROR(interrupt());
    }
    int slot = 0;
    while (!taken_.insert(slot).second) ++slot;
    return slot;
  }

  void Give(int slot) {
    const MutexLock lock(mutex_);
    taken_.erase(slot);
  }

 private:
  Mutex mutex_;
  size_t slots_ GUARDED_BY(mutex_) = 1;
  std::set<int> taken_ GUARDED_BY(mutex_);
};

}  // namespace memshift
