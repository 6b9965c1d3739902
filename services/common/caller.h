#pragma once

#include <functional>
#include <string>

#include "base/interrupt.h"

namespace memshift {

// Who a call is for, and how long they want its result.
struct Caller {
  std::string tenant;
  absl::Time deadline = absl::InfiniteFuture();
  Interrupt interrupt = Uninterrupted;
  bool is_service = false;
  int64_t quota_bytes = 0;               // of the tenant, or 0
  std::function<void()> cancel = [] {};  // Ends a call over the network, and does not block.
};

}  // namespace memshift
