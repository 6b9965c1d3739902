// Refusing work quickly, with a hint of when to come back.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "absl/strings/cord.h"
#include "absl/time/time.h"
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

// How many of something may run at once. Threads may share one.
class Capacity {
 public:
  struct Leave {
    void operator()(Capacity* capacity) const { --capacity->taken_; }
  };
  using Seat = std::unique_ptr<Capacity, Leave>;

  // `what` is a plural.
  Capacity(int most, const char* what) : most_(most), what_(what) {}

  absl::StatusOr<Seat> Take() {
    const bool fits = ++taken_ <= most_;
    Seat seat(this);
    if (fits) return seat;
    return WithRetryHint(ResourceExhausted("the server is at its limit of {} {}", most_, what_),
                         absl::Seconds(1));
  }

  int taken() const { return std::min<int>(taken_, most_); }

 private:
  const int most_;
  const char* const what_;
  std::atomic<int> taken_ = 0;
};

}  // namespace memshift
