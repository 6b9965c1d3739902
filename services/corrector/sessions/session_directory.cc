#include "services/corrector/sessions/session_directory.h"

namespace memshift {

void SessionDirectory::Record(const SessionName& name, v1::Session session) {
  const MutexLock lock(mutex_);
  v1::WriteSessionRequest& request = waiting_[name];
  *request.mutable_record()->mutable_session() = std::move(session);
  request.mutable_record()->set_corrector(id_);
  request.set_cursor(calls_.cursor());
}

void SessionDirectory::WriteWaiting() {
  const MutexLock writing(writing_);
  mutex_.Lock();
  const auto due = std::exchange(waiting_, {});
  mutex_.Unlock();
  for (const auto& [name, request] : due) {
    const auto written = calls_.stores().For(name.user)->store->Ask<v1::WriteSessionResponse>(
        calls_.For(name.tenant), request);
    if (absl::IsDeadlineExceeded(written.status()))
      return;  // Each would wait for a store that hangs.
  }
}

void SessionDirectory::Forget(const std::function<bool(const SessionName&)>& test) {
  const MutexLock writing(writing_);
  const MutexLock lock(mutex_);
  std::erase_if(waiting_, [&](const auto& entry) { return test(entry.first); });
}

absl::Status SessionDirectory::Drop(const SessionName& name) {
  Forget([&](const SessionName& other) { return other == name; });
  v1::DropSessionRequest request;
  request.set_user(name.user);
  request.set_id(name.id);
  request.set_corrector(id_);
  return calls_.stores()
      .Try(name.user,
           [&](const Peer& peer) {
             return peer.store->Ask<v1::DropSessionResponse>(calls_.For(name.tenant), request);
           })
      .status();
}

absl::StatusOr<v1::ReadSessionsResponse> SessionDirectory::Others(const SessionName& first,
                                                                  int count) const {
  v1::ReadSessionsRequest request;
  request.set_user(first.user);
  request.set_first_id(first.id);
  request.set_count(count);
  request.set_corrector(id_);
  return calls_.stores().Try(first.user, [&](const Peer& peer) {
    return peer.store->Ask<v1::ReadSessionsResponse>(calls_.For(first.tenant), request);
  });
}

}  // namespace memshift
