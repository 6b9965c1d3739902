#include "client/cpp/ring_pool.h"

#include "absl/time/clock.h"

namespace memshift {
namespace {

// These fit in a container's default /dev/shm of 64 MiB.
constexpr int kMostRings = 6;
// After a new ring has failed, the corrector is likely on another host.
constexpr absl::Duration kRetryPeriod = absl::Minutes(1);

}  // namespace

std::unique_ptr<SharedRing> RingPool::Take() {
  const MutexLock lock(mutex_);
  if (idle_.empty()) {
    if (lent_ == kMostRings || absl::Now() < next_try_) return nullptr;
    auto ring = SharedRing::Create();
    if (!ring.ok()) {
      next_try_ = absl::Now() + kRetryPeriod;
      return nullptr;
    }
    idle_.push_back(*std::move(ring));
  }
  std::unique_ptr<SharedRing> ring = std::move(idle_.back());
  idle_.pop_back();
  ++lent_;
  ring->set_consumed(0);
  return ring;
}

void RingPool::Give(std::unique_ptr<SharedRing> ring, Outcome outcome) {
  const MutexLock lock(mutex_);
  --lent_;
  if (outcome == Outcome::kDrained) {
    idle_.push_back(std::move(ring));
  } else if (outcome == Outcome::kRefused) {
    // A corrector that has restarted cannot open any of the old rings.
    idle_.clear();
    if (ring->linked()) next_try_ = absl::Now() + kRetryPeriod;
  }
}

}  // namespace memshift
