#pragma once

#include <map>

#include "base/mutex.h"
#include "base/secret.h"
#include "base/ticker.h"
#include "core/session/session.h"
#include "services/corrector/chunks/store_calls.h"

namespace memshift {

// The stores' records of sessions, through which any corrector can tell of the others'. No turn
// waits for a write, and one that fails is made good by the next turn. Threads may share one.
class SessionDirectory {
 public:
  explicit SessionDirectory(const StoreCalls& calls) : calls_(calls) {}

  const std::string& own_id() const { return id_; }

  void Record(const SessionName& name, v1::Session session);
  // Returns once no write of such a session is waiting or under way.
  void Forget(const std::function<bool(const SessionName&)>& test);
  absl::Status Drop(const SessionName& name);

  // Up to `count` that other correctors have had last, from this id on.
  absl::StatusOr<v1::ReadSessionsResponse> Others(const SessionName& first, int count) const;

 private:
  void WriteWaiting();

  const StoreCalls& calls_;
  const std::string id_ = NewSecret();
  Mutex writing_;  // Taken first.
  Mutex mutex_;
  std::map<SessionName, v1::WriteSessionRequest> waiting_ GUARDED_BY(mutex_);
  Ticker ticker_{absl::Milliseconds(100), [this] { WriteWaiting(); }};
};

}  // namespace memshift
