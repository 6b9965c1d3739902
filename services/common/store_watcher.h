#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "base/secret.h"
#include "services/common/peers.h"

namespace memshift {

// Follows any store's Watch stream on its own thread, and reconnects for as long as it lives. An
// erasure is confirmed when its handler has returned.
class StoreWatcher {
 public:
  struct Handlers {
    std::function<void(const v1::NoteEvent&)> on_event;
    std::function<void()> on_reset;                     // Events were lost.
    std::function<void(const std::string&)> on_cursor;  // once its message has been applied
    bool only_erasures = false;  // as for a worker, whose corrector passes the stream on
  };

  StoreWatcher(const Peers& sources, Handlers handlers);
  ~StoreWatcher();

  // Whether the store has lately confirmed that no edit or delete is unheard of. Without that, no
  // cached KV may be served. Waits up to `patience` for it.
  bool HasLease(absl::Duration patience = absl::ZeroDuration()) const;

 private:
  void Loop();
  void Follow(const Peer& source, grpc::ClientContext& context);
  void Confirm(const Peer& source, const std::string& cursor) const;
  void LeaveIfDown();

  const Peers& sources_;
  const Handlers handlers_;
  const std::string id_ = NewSecret();
  std::string cursor_;
  bool warned_ = false;

  mutable absl::Mutex mutex_;
  absl::Time lease_end_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  grpc::ClientContext* call_ ABSL_GUARDED_BY(mutex_) = nullptr;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::shared_ptr<const Peer> source_ ABSL_GUARDED_BY(mutex_);  // of the call
  std::thread thread_;
  Ticker ticker_{absl::Seconds(1), [this] { LeaveIfDown(); }};
};

}  // namespace memshift
