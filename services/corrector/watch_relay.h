#pragma once

#include <memory>
#include <mutex>
#include <set>

#include "client/cpp/endpoint.h"
#include "memshift/v1/chunk.grpc.pb.h"
#include "services/common/gate.h"

namespace memshift {

// Passes workers' Watch and ConfirmErasure on to the store, which they need not know.
class WatchRelay final : public v1::ChunkService::Service {
 public:
  WatchRelay(Gate& gate, const Endpoint& store);

  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchResponse>* stream) override;
  grpc::Status ConfirmErasure(grpc::ServerContext* context,
                              const v1::ConfirmErasureRequest* request,
                              v1::ConfirmErasureResponse* response) override;

  // Ends the open streams and any later one, so that the host can stop at once.
  void EndWatches();

 private:
  Gate& gate_;
  const Endpoint store_;
  const std::unique_ptr<v1::ChunkService::Stub> stub_;
  std::mutex mutex_;  // Guards these two.
  std::set<grpc::ClientContext*> watches_;
  bool ended_ = false;
};

}  // namespace memshift
