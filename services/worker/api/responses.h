#pragma once

#include "services/common/peers.h"
#include "services/worker/api/protocol.h"

namespace memshift {

// One tenant's stored responses. `peers` are stores, or correctors, which pass the calls on.
class ResponseStore {
 public:
  ResponseStore(const Peers& peers, std::string tenant)
      : peers_(peers), caller_{std::move(tenant)} {}

  absl::Status Put(const v1::PutResponseRequest& request) const;
  absl::StatusOr<v1::StoredResponse> Get(const std::string& id) const;
  absl::Status Delete(const std::string& id) const;

 private:
  template <typename Response>
  absl::StatusOr<Response> Ask(const google::protobuf::Message& request) const {
    return peers_.Try(caller_.tenant, [&](const Peer& peer) {
      return peer.store->Ask<Response>(caller_, request);
    });
  }

  const Peers& peers_;
  const Caller caller_;
};

// POST /v1/responses
std::unique_ptr<Protocol> MakeResponses(const ServedModel& model, ResponseStore store);

}  // namespace memshift
