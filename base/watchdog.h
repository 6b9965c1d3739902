#pragma once

#include <functional>
#include <list>
#include <memory>

#include "absl/time/clock.h"
#include "base/mutex.h"
#include "base/ticker.h"

namespace memshift {

// Breaks off calls that block for too long and have no timeout of their own. Threads may share one.
class Watchdog {
 public:
  // Calls `break_off`, which must not block, unless the result is gone within `patience`.
  [[nodiscard]] std::shared_ptr<void> Watch(absl::Duration patience,
                                            std::function<void()> break_off) {
    const MutexLock lock(mutex_);
    const auto watch =
        watches_.insert(watches_.end(), {absl::Now() + patience, std::move(break_off)});
    return {nullptr, [this, watch](void*) {
              const MutexLock leaving(mutex_);
              watches_.erase(watch);
            }};
  }

 private:
  struct Entry {
    absl::Time due;
    std::function<void()> break_off;
  };

  void Check() {
    const absl::Time now = absl::Now();
    const MutexLock lock(mutex_);
    for (Entry& watch : watches_) {
      if (watch.due > now) continue;
      watch.due = absl::InfiniteFuture();
      watch.break_off();
    }
  }

  Mutex mutex_;
  std::list<Entry> watches_ GUARDED_BY(mutex_);
  Ticker ticker_{absl::Milliseconds(250), [this] { Check(); }};
};

}  // namespace memshift
