#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "services/common/gate.h"
#include "services/common/peers.h"

namespace memshift {

// Passes workers' Watch and ConfirmErasure on to a store, which they need not know.
class WatchRelay final : public v1::ChunkService::Service {
 public:
  // `readiness` is the corrector's.
  WatchRelay(Gate& gate, const Peers& stores, std::function<absl::Status()> readiness)
      : gate_(gate), stores_(stores), readiness_(std::move(readiness)) {}

  grpc::Status Identify(grpc::ServerContext* context, const v1::IdentifyRequest* request,
                        v1::IdentifyResponse* response) override;

  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchResponse>* stream) override;
  grpc::Status ConfirmErasure(grpc::ServerContext* context,
                              const v1::ConfirmErasureRequest* request,
                              v1::ConfirmErasureResponse* response) override;

  // Ends the open streams and any later one, so that the host can stop at once.
  void EndWatches();

 private:
  Gate& gate_;
  const Peers& stores_;
  const std::function<absl::Status()> readiness_;
  std::mutex mutex_;  // Guards these two.
  std::set<grpc::ClientContext*> watches_;
  bool ended_ = false;
};

}  // namespace memshift
