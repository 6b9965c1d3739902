#pragma once

#include <functional>

#include "absl/status/status.h"

namespace memshift {

// Long work polls this, and stops with its error once the caller has left or run out of time.
using Interrupt = std::function<absl::Status()>;

}  // namespace memshift
