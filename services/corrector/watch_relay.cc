#include "services/corrector/watch_relay.h"

#include <grpcpp/channel.h>

#include "client/cpp/channel.h"
#include "services/common/grpc_status.h"

namespace memshift {

grpc::Status WatchRelay::Identify(grpc::ServerContext* context,
                                  const v1::IdentifyRequest* /*request*/,
                                  v1::IdentifyResponse* /*response*/) {
  const auto pass = gate_.Admit(Claim::Of(*context), Access::kService);
  return ToGrpc(pass.ok() ? readiness_() : pass.status());
}

grpc::Status WatchRelay::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                               grpc::ServerWriter<v1::WatchResponse>* stream) {
  if (const auto pass = gate_.Admit(Claim::Of(*context), Access::kService); !pass.ok())
    return ToGrpc(pass.status());
  const auto onward = grpc::ClientContext::FromServerContext(*context);
  const auto store = stores_.Any();
  SignCall(*onward, store->endpoint);
  std::unique_lock lock(mutex_);
  if (ended_) return ToGrpc(Unavailable("the corrector is stopping"));
  watches_.insert(onward.get());
  lock.unlock();
  const auto source = store->chunks->Watch(onward.get(), *request);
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
  const auto store = stores_.Any();
  SignCall(*onward, store->endpoint);
  return store->chunks->ConfirmErasure(onward.get(), *request, response);
}

void WatchRelay::EndWatches() {
  const std::lock_guard lock(mutex_);
  ended_ = true;
  for (grpc::ClientContext* watch : watches_) watch->TryCancel();
}

}  // namespace memshift
