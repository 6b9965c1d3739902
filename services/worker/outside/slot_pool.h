#pragma once

#include <set>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "base/interrupt.h"
#include "base/status.h"

namespace memshift {

// Deals out a llama-server's slots, one to each answer. Threads may share a pool.
class SlotPool {
 public:
  void Resize(int slots) {
    const absl::MutexLock lock(&mutex_);
    slots_ = slots;
  }

  absl::StatusOr<int> Take(const Interrupt& interrupt) {
    const auto has_free = [this] { return taken_.size() < slots_; };
    const absl::MutexLock lock(&mutex_);
    while (!mutex_.AwaitWithTimeout(absl::Condition(&has_free), kInterruptPeriod)) {
      RETURN_IF_ERROR(interrupt());
    }
    int slot = 0;
    while (!taken_.insert(slot).second) ++slot;
    return slot;
  }

  void Give(int slot) {
    const absl::MutexLock lock(&mutex_);
    taken_.erase(slot);
  }

 private:
  absl::Mutex mutex_;
  size_t slots_ ABSL_GUARDED_BY(mutex_) = 1;
  std::set<int> taken_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace memshift
