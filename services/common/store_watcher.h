#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "base/mutex.h"
#include "base/secret.h"
#include "services/common/peers.h"

namespace memshift {

// Follows any store's Watch stream on its own thread, and reconnects for as long as it lives.
class StoreWatcher {
 public:
  // The part of a handler that has to wait, or null. These run in order on a second thread, so that
  // no heartbeat waits for them. An erasure is confirmed when its own has returned.
  using Rest = std::function<void()>;

  // When one of the first two returns, nothing that it concerns may be served from a cache.
  struct Handlers {
    std::function<Rest(const v1::NoteEvent&)> on_event;
    std::function<Rest()> on_reset;                     // Events were lost.
    std::function<void(const std::string&)> on_cursor;  // after its message's rest
    bool only_erasures = false;  // as for a worker, whose corrector passes the stream on
  };

  StoreWatcher(const Peers& sources, Handlers handlers);
  ~StoreWatcher();

  // Whether the store has lately confirmed that no edit or delete is unheard of. Without that, no
  // cached KV may be served. Waits up to `patience` for it.
  bool HasLease(absl::Duration patience = absl::ZeroDuration()) const;

 private:
  struct Unfinished {
    Rest rest;
    std::string cursor;
    std::shared_ptr<const Peer> confirm_to;  // or null
  };

  void Loop();
  void Finish();
  void Follow(const std::shared_ptr<const Peer>& source);
  void Take(const v1::WatchResponse& message, const std::shared_ptr<const Peer>& source,
            absl::Time called);
  void Confirm(const Peer& source, const std::string& cursor) const;

  const Peers& sources_;
  const Handlers handlers_;
  const std::string id_ = NewSecret();
  std::string cursor_;
  bool warned_ = false;

  mutable Mutex mutex_;
  absl::Time lease_end_ GUARDED_BY(mutex_) = absl::InfinitePast();
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::deque<Unfinished> unfinished_ GUARDED_BY(mutex_);  // the first also while it runs
  std::thread thread_;
  std::thread finisher_{[this] { Finish(); }};
};

}  // namespace memshift
