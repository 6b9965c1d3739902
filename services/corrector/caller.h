#pragma once

#include <string>

#include "base/interrupt.h"

namespace memshift {

struct Caller {
  std::string tenant;
  absl::Time deadline = absl::InfiniteFuture();
  Interrupt interrupt = Uninterrupted;
  bool is_service = false;
};

}  // namespace memshift
