// Refusing work quickly, with a hint of when to come back.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/cord.h"
#include "absl/time/time.h"
#include "base/mutex.h"
#include "base/status.h"

namespace memshift {

// The name of the hint in a status, in gRPC's trailers and among HTTP's headers.
inline constexpr char kRetryAfter[] = "retry-after";

inline absl::Status WithRetryHint(absl::Status status, absl::Duration wait) {
  const int64_t seconds = absl::ToInt64Seconds(absl::Ceil(wait, absl::Seconds(1)));
  status.SetPayload(kRetryAfter, absl::Cord(std::to_string(seconds)));
  return status;
}

// In whole seconds.
inline std::optional<std::string> RetryHint(const absl::Status& status) {
  const auto hint = status.GetPayload(kRetryAfter);
  return hint ? std::optional(std::string(*hint)) : std::nullopt;
}

// How many of something may run at once. One tenant may take all seats while it is alone. Another
// then still gets its equal share, on top of them, up to twice as many in all. Threads may share
// one.
class CallLimit {
 public:
  using Seat = std::shared_ptr<void>;

  // `what` is a plural.
  CallLimit(int most, const char* what) : most_(most), what_(what) {}

  absl::StatusOr<Seat> Take(const std::string& tenant) {
    const MutexLock lock(mutex_);
    const auto own = by_tenant_.try_emplace(tenant).first;
    const bool is_owed = own->second * std::ssize(by_tenant_) < most_ && taken_ < 2 * most_;
    if (taken_ >= most_ && !is_owed) {
      if (own->second == 0) by_tenant_.erase(own);
      return WithRetryHint(ResourceExhausted("the server is at its limit of {} {}", most_, what_),
                           absl::Seconds(1));
    }
    ++own->second;
    ++taken_;
    return Seat(nullptr, [this, own](void*) {
      const MutexLock leaving(mutex_);
      --taken_;
      if (--own->second == 0) by_tenant_.erase(own);
    });
  }

  int taken() const {
    const MutexLock lock(mutex_);
    return taken_;
  }

 private:
  const int most_;
  const char* const what_;
  mutable Mutex mutex_;
  std::map<std::string, int> by_tenant_ GUARDED_BY(mutex_);
  int taken_ GUARDED_BY(mutex_) = 0;
};

}  // namespace memshift
