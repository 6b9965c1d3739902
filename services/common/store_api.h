#pragma once

#include <functional>

#include "base/status.h"
#include "client/cpp/rpc.h"
#include "memshift/v1/chunk.pb.h"
#include "services/common/caller.h"

namespace memshift {

// The calls of MemoryService and ChunkService, for a caller who has been let in. The store itself
// is one implementation, and gRPC is the other. Threads may share one.
class StoreApi {
 public:
  using Message = google::protobuf::Message;
  // Takes each message of a stream, and may move from it. An error ends the call.
  template <typename Response>
  using Sink = std::function<absl::Status(Response&)>;
  // Fills in the next message of a stream, or returns false.
  using Source = std::function<bool(v1::WriteChunkRequest&)>;

  virtual ~StoreApi() = default;

  // Any unary call, which the request's type names.
  virtual absl::Status Call(const Caller& caller, const Message& request, Message& response) = 0;
  template <typename Response>
  absl::StatusOr<Response> Ask(const Caller& caller, const Message& request) {
    Response response;
    RETURN_IF_ERROR(Call(caller, request, response));
    return response;
  }

  virtual absl::Status WriteChunk(const Caller& caller, const Source& next) = 0;
  virtual absl::Status ReadChunks(const Caller& caller, const v1::ReadChunksRequest& request,
                                  const Sink<v1::ReadChunksResponse>& take) = 0;
  virtual absl::Status Watch(const Caller& caller, const v1::WatchRequest& request,
                             const Sink<v1::WatchResponse>& take) = 0;
};

// No unary call takes longer than `timeout`.
std::shared_ptr<StoreApi> RemoteStore(const RpcClient& rpc, absl::Duration timeout);

}  // namespace memshift
