#pragma once

#include <atomic>
#include <optional>

#include "base/interrupt.h"
#include "base/ticker.h"
#include "services/memory_store/records/postgres/pool.h"
#include "services/memory_store/watch/watchers.h"

namespace memshift::postgres {

// One store's place among those that share a database. PostgreSQL alone decides any order.
//
// Writers leave their events in a table, and whichever store sees them first gives them positions.
// Each store follows these, and holds a lease while it does. An erasure gets a task for every known
// store along with its position, and waits for each until it is done or the store's lease has
// ended. A store that has not followed lately serves no KV and renews no watcher's lease.
class Membership {
 public:
  // Called on this object's threads.
  struct Handlers {
    std::function<void(v1::NoteEvent)> on_event;
    // The events up to this position are unknown, as at the start.
    std::function<absl::Status(uint64_t)> on_gap;
    // Does this store's part of some erasures, whose events it has had.
    std::function<absl::StatusOr<Confirmations>(const std::vector<LoggedErasure>&)> erase;
  };

  // `watch_lease` is that of the store's watchers, and must be the same in all stores.
  Membership(const std::string& url, std::string store, absl::Duration watch_lease,
             Handlers handlers);

  // Returns once the store has caught up.
  absl::Status Join();
  absl::Status CheckCurrent() const;

  // Waits for every store's part of an erasure. Adds the ids of the stores that were down to
  // `absent`.
  absl::StatusOr<Confirmations> AwaitErasure(const std::string& erasure, const Interrupt& interrupt,
                                             std::vector<std::string>& absent);

 private:
  absl::Status Renew();
  absl::Status Number();
  absl::Status Follow();
  absl::Status FinishErasures();

  Pool pool_;  // Its own, so that a burst of calls cannot cost the lease.
  const std::string store_;
  const absl::Duration watch_lease_;
  const Handlers handlers_;
  std::atomic<uint64_t> position_ = 0;      // of the last event that was applied
  std::atomic<int64_t> current_until_ = 0;  // in Unix nanoseconds
  std::atomic<bool> has_erasures_ = false;
  absl::Time renewed_ = absl::InfinitePast();  // the follower's
  std::optional<Ticker> follower_;
  std::optional<Ticker> eraser_;
};

}  // namespace memshift::postgres
