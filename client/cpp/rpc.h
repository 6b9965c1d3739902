#pragma once

#include <google/protobuf/message.h>

#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "client/cpp/endpoint.h"

namespace grpc {
class Channel;
}

namespace memshift {

// The name of the RPC that takes this request.
std::string MethodOf(const google::protobuf::Message& request);

// Calls one server. A request's type names its RPC, and an error of the transport names the server.
// Threads may share one, and copies share its connection.
class RpcClient {
 public:
  using Message = google::protobuf::Message;

  struct Terms {
    absl::Time deadline = absl::InfiniteFuture();
    std::string tenant;  // Only a service may name one.
    Interrupt interrupt = Uninterrupted;
  };

  explicit RpcClient(const Endpoint& server);

  // Waits up to `patience` for a connection.
  bool Connected(absl::Duration patience = absl::ZeroDuration()) const;

  absl::Status Call(const Terms& terms, const Message& request, Message& response) const;
  template <typename Response>
  absl::StatusOr<Response> Ask(const Terms& terms, const Message& request) const {
    Response response;
    if (absl::Status status = Call(terms, request, response); !status.ok()) return status;
    return response;
  }

  // Calls `take` after each message that it reads into `response`. An error cancels the call.
  absl::Status Download(const Terms& terms, const Message& request, Message& response,
                        const std::function<absl::Status()>& take) const;
  // Sends `request`, and sends it again for as long as `refill` returns true.
  absl::Status Upload(const Terms& terms, const Message& request,
                      const std::function<bool()>& refill, Message& response) const;

 private:
  absl::Status Stream(const Terms& terms, const Message& request,
                      const std::function<bool()>& refill, Message& response,
                      const std::function<absl::Status()>& take) const;

  Endpoint server_;
  std::shared_ptr<grpc::Channel> channel_;
};

}  // namespace memshift
