#pragma once

#include <memory>
#include <vector>

#include "absl/time/time.h"
#include "base/mutex.h"
#include "client/cpp/shared_ring.h"

namespace memshift {

// The rings that one client offers to one corrector. Threads may share a pool.
class RingPool {
 public:
  enum class Outcome {
    kDrained,  // The stream used the ring, and ended whole.
    kRefused,  // The corrector could not open it.
    kBroken,   // The corrector may still be writing to it.
  };

  // Null if the stream should come inline. Give any other result back.
  std::unique_ptr<SharedRing> Take();
  void Give(std::unique_ptr<SharedRing> ring, Outcome outcome);

 private:
  Mutex mutex_;
  std::vector<std::unique_ptr<SharedRing>> idle_ GUARDED_BY(mutex_);
  int lent_ GUARDED_BY(mutex_) = 0;
  absl::Time next_try_ GUARDED_BY(mutex_) = absl::InfinitePast();
};

}  // namespace memshift
