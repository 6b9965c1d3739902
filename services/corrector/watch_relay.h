#pragma once

#include "services/common/peers.h"

namespace memshift {

// What a corrector answers of ChunkService. It passes workers' calls on to a store, which they need
// not know.
class WatchRelay final : public StoreApi {
 public:
  // `readiness` is the corrector's.
  WatchRelay(const Peers& stores, std::function<absl::Status()> readiness)
      : stores_(stores), readiness_(std::move(readiness)) {}

  absl::Status Call(const Caller& caller, const Message& request, Message& response) override {
    if (MethodOf(request) == "Identify") return readiness_();
    if (MethodOf(request).ends_with("Response")) {
      // One store has all of a tenant's anonymous responses.
      const auto call = [&](const Peer& peer) -> absl::StatusOr<bool> {
        RETURN_IF_ERROR(peer.store->Call({caller.tenant, caller.deadline, caller.interrupt},
                                         request, response));
        return true;
      };
      return stores_.Try(caller.tenant, call).status();
    }
    if (MethodOf(request) != "ConfirmErasure") return NotHere();
    return stores_.Any()->store->Call(Onward(caller), request, response);
  }
  absl::Status Watch(const Caller& caller, const v1::WatchRequest& request,
                     const Sink<v1::WatchResponse>& take) override {
    return stores_.Any()->store->Watch(Onward(caller), request, take);
  }
  absl::Status WriteChunk(const Caller&, const Source&) override { return NotHere(); }
  absl::Status ReadChunks(const Caller&, const v1::ReadChunksRequest&,
                          const Sink<v1::ReadChunksResponse>&) override {
    return NotHere();
  }

 private:
  static absl::Status NotHere() { return Unimplemented("this is a corrector, and no store"); }
  static Caller Onward(const Caller& caller) { return {"", caller.deadline, caller.interrupt}; }

  const Peers& stores_;
  const std::function<absl::Status()> readiness_;
};

}  // namespace memshift
