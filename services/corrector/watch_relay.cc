#include "services/corrector/watch_relay.h"

#include <grpcpp/channel.h>

#include "client/cpp/channel.h"
#include "services/common/grpc_status.h"

namespace memshift {

WatchRelay::WatchRelay(Gate& gate, const Endpoint& store)
    : gate_(gate), store_(store), stub_(v1::ChunkService::NewStub(MakeChannel(store))) {}

grpc::Status WatchRelay::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                               grpc::ServerWriter<v1::WatchResponse>* stream) {
  if (const auto pass = gate_.Admit(Claim::Of(*context), Access::kService); !pass.ok())
    return ToGrpc(pass.status());
  const auto onward = grpc::ClientContext::FromServerContext(*context);
  SignCall(*onward, store_);
  std::unique_lock lock(mutex_);
  if (ended_) return ToGrpc(Unavailable("the corrector is stopping"));
  watches_.insert(onward.get());
  lock.unlock();
  const auto source = stub_->Watch(onward.get(), *request);
  for (v1::WatchResponse message; source->Read(&message);) {
    if (!stream->Write(message)) onward->TryCancel();
  }
  grpc::Status status = source->Finish();
  lock.lock();
  watches_.erase(onward.get());
  return status;
}

grpc::Status WatchRelay::ConfirmErasure(grpc::ServerContext* context,
                                        const v1::ConfirmErasureRequest* request,
                                        v1::ConfirmErasureResponse* response) {
  if (const auto pass = gate_.Admit(Claim::Of(*context), Access::kService); !pass.ok())
    return ToGrpc(pass.status());
  const auto onward = grpc::ClientContext::FromServerContext(*context);
  SignCall(*onward, store_);
  return stub_->ConfirmErasure(onward.get(), *request, response);
}

void WatchRelay::EndWatches() {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  for (grpc::ClientContext* watch : watches_) watch->TryCancel();
}

}  // namespace memshift
