#include "services/common/store_api.h"

#include "absl/time/clock.h"

namespace memshift {
namespace {

class StoreOverRpc final : public StoreApi {
 public:
  StoreOverRpc(RpcClient rpc, absl::Duration timeout) : rpc_(std::move(rpc)), timeout_(timeout) {}

  absl::Status Call(const Caller& caller, const Message& request, Message& response) override {
    return rpc_.Call(TermsOf(caller, timeout_), request, response);
  }

  absl::Status WriteChunk(const Caller& caller, const Source& next) override {
    v1::WriteChunkRequest request;
    v1::WriteChunkResponse response;
    next(request);
    return rpc_.Upload(TermsOf(caller), request, [&] { return next(request); }, response);
  }

  absl::Status ReadChunks(const Caller& caller, const v1::ReadChunksRequest& request,
                          const Sink<v1::ReadChunksResponse>& take) override {
    v1::ReadChunksResponse response;
    return rpc_.Download(TermsOf(caller), request, response, [&] { return take(response); });
  }

  absl::Status Watch(const Caller& caller, const v1::WatchRequest& request,
                     const Sink<v1::WatchResponse>& take) override {
    v1::WatchResponse response;
    return rpc_.Download(TermsOf(caller), request, response, [&] { return take(response); });
  }

 private:
  static RpcClient::Terms TermsOf(const Caller& caller,
                                  absl::Duration timeout = absl::InfiniteDuration()) {
    return {std::min(caller.deadline, absl::Now() + timeout), caller.tenant, caller.interrupt};
  }

  const RpcClient rpc_;
  const absl::Duration timeout_;
};

}  // namespace

std::shared_ptr<StoreApi> RemoteStore(const RpcClient& rpc, absl::Duration timeout) {
  return std::make_shared<StoreOverRpc>(rpc, timeout);
}

}  // namespace memshift
