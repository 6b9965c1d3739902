#include "client/cpp/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/status.h>

#include "base/status.h"
#include "proto/limits.h"

namespace memshift {
namespace {

bool IsThisMachine(const std::string& target) {
  for (const char* prefix : {"127.", "localhost:", "[::1]:", "0.0.0.0:", "[::]:"}) {
    if (target.starts_with(prefix)) return true;
  }
  return false;
}

}  // namespace

std::shared_ptr<grpc::Channel> MakeChannel(const std::string& target) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 800);  // gRPC adds up to 20% of jitter.
  if (IsThisMachine(target)) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
}

absl::Status CallStatus(const grpc::Status& status, const std::string& target) {
  switch (status.error_code()) {
    case grpc::StatusCode::UNAVAILABLE:
      return Unavailable("cannot reach a memshift server at {} ({})", target,
                         status.error_message());
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return DeadlineExceeded("the server at {} did not answer in time", target);
    case grpc::StatusCode::UNIMPLEMENTED:
      if (!status.error_message().empty()) break;
      return Unimplemented("the server at {} does not serve this call; is it another role?",
                           target);
    default:
      break;
  }
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace memshift
