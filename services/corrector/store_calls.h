#pragma once

#include <grpcpp/client_context.h>

#include <mutex>
#include <string>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/channel.h"
#include "services/common/peers.h"

namespace memshift {

// What a corrector's calls to ChunkService share. Threads may share one.
class StoreCalls {
 public:
  // A call may take `timeout`, and the time that its bytes need on a slow link.
  StoreCalls(const Peers& stores, absl::Duration timeout) : stores_(stores), timeout_(timeout) {}

  const Peers& stores() const { return stores_; }

  void Prepare(grpc::ClientContext& context, const Peer& store, const std::string& tenant,
               size_t bytes = 0, absl::Time deadline = absl::InfiniteFuture()) const {
    constexpr double kSlowLinkBytesPerSecond = 100e6;
    SignCall(context, store.endpoint, tenant);
    context.set_deadline(absl::ToChronoTime(std::min(
        deadline, absl::Now() + timeout_ + absl::Seconds(bytes / kSlowLinkBytesPerSecond))));
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(const Peer& store, const std::string& tenant,
                                grpc::Status (v1::ChunkService::Stub::*method)(grpc::ClientContext*,
                                                                               const Request&,
                                                                               Response*),
                                const Request& request) const {
    grpc::ClientContext context;
    Prepare(context, store, tenant);
    Response response;
    RETURN_IF_ERROR(
        CallStatus((*store.chunks.*method)(&context, request, &response), store.endpoint.address));
    return response;
  }

  // How far this process has followed the changes, which each write states.
  std::string cursor() const {
    const std::lock_guard lock(mutex_);
    return cursor_;
  }
  void set_cursor(const std::string& cursor) {
    const std::lock_guard lock(mutex_);
    cursor_ = cursor;
  }

 private:
  const Peers& stores_;
  const absl::Duration timeout_;
  mutable std::mutex mutex_;  // Guards cursor_.
  std::string cursor_;
};

}  // namespace memshift
