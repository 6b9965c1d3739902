#pragma once

#include <string>

#include "absl/time/clock.h"
#include "base/mutex.h"
#include "services/common/peers.h"

namespace memshift {

// What a corrector's calls to ChunkService share. Threads may share one.
class StoreCalls {
 public:
  StoreCalls(const Peers& stores, absl::Duration timeout) : stores_(stores), timeout_(timeout) {}

  const Peers& stores() const { return stores_; }

  // A call may take the timeout, and the time that its bytes need on a slow link.
  Caller For(const std::string& tenant, size_t bytes = 0,
             absl::Time deadline = absl::InfiniteFuture()) const {
    constexpr double kSlowLinkBytesPerSecond = 100e6;
    return {tenant, std::min(deadline, absl::Now() + timeout_ +
                                           absl::Seconds(bytes / kSlowLinkBytesPerSecond))};
  }

  // How far this process has followed the changes, which each write states.
  std::string cursor() const {
    const MutexLock lock(mutex_);
    return cursor_;
  }
  void set_cursor(const std::string& cursor) {
    const MutexLock lock(mutex_);
    cursor_ = cursor;
  }

 private:
  const Peers& stores_;
  const absl::Duration timeout_;
  mutable Mutex mutex_;
  std::string cursor_ GUARDED_BY(mutex_);
};

}  // namespace memshift
