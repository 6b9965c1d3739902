#pragma once

#include <functional>
#include <thread>

#include "absl/synchronization/notification.h"

namespace memshift {

// Calls `tick` every `period`, on a thread of its own, until it is destroyed.
class Ticker {
 public:
  Ticker(absl::Duration period, std::function<void()> tick)
      : thread_([this, period, tick = std::move(tick)] {
          while (!stop_.WaitForNotificationWithTimeout(period)) tick();
        }) {}
  ~Ticker() {
    stop_.Notify();
    thread_.join();
  }

 private:
  absl::Notification stop_;
  std::thread thread_;
};

}  // namespace memshift
