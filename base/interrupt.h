#pragma once

#include <functional>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace memshift {

// Asked during long waits. It returns OK to go on, or why the caller no longer wants the result.
using Interrupt = std::function<absl::Status()>;

inline constexpr absl::Duration kInterruptPeriod = absl::Milliseconds(25);

inline absl::Status Uninterrupted() { return absl::OkStatus(); }

}  // namespace memshift
