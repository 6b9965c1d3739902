#pragma once

#include <memory>
#include <string>

#include "base/interrupt.h"

namespace memshift {

struct Caller {
  std::string tenant;
  absl::Time deadline = absl::InfiniteFuture();
  Interrupt interrupt = Uninterrupted;
  bool is_service = false;
  // Of a stream: the call is cut off if the result is held for long.
  std::function<std::shared_ptr<void>()> await_reader = [] { return nullptr; };
};

}  // namespace memshift
