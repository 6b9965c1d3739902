#include "client/cpp/channel.h"

#include <grpcpp/client_context.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/support/channel_arguments.h>
#include <grpcpp/support/status.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/request_scope.h"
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

std::shared_ptr<grpc::Channel> MakeChannel(const Endpoint& server, bool own_connection) {
  const auto& [target, credentials, name] = server;
  grpc::ChannelArguments arguments;
  if (own_connection) arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 800);  // gRPC adds up to 20% of jitter.
  // Pings find a connection that was dropped in silence, and keep a load balancer's open.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!name.empty()) arguments.SetSslTargetNameOverride(name);
  if (IsThisMachine(target) || !name.empty()) arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  if (credentials.tls_ca.empty()) {
    return grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments);
  }
  // An empty list of roots would mean the system's.
  const grpc::SslCredentialsOptions tls{ReadFile(credentials.tls_ca).value_or("unreadable"),
                                        ReadFile(credentials.tls_key).value_or(""),
                                        ReadFile(credentials.tls_cert).value_or("")};
  return grpc::CreateCustomChannel(target, grpc::SslCredentials(tls), arguments);
}

void SignCall(grpc::ClientContext& context, const Endpoint& server, const std::string& tenant) {
  const std::string& key = server.credentials.api_key;
  if (!key.empty()) context.AddMetadata("authorization", "Bearer " + key);
  if (!tenant.empty()) context.AddMetadata(kTenantHeader, tenant);
  if (!RequestScope::id().empty()) context.AddMetadata(kRequestIdHeader, RequestScope::id());
  if (!RequestScope::trace_parent().empty())
    context.AddMetadata(kTraceParentHeader, RequestScope::trace_parent());
}

absl::Status Credentials::Check() const {
  if (!std::ranges::all_of(api_key, absl::ascii_isgraph)) {
    return InvalidArgument("the API key has a blank or a character that is not ASCII");
  }
  if (tls_cert.empty() != tls_key.empty())
    return InvalidArgument("--tls-cert and --tls-key go together");
  for (const std::string* path : {&tls_ca, &tls_cert, &tls_key}) {
    if (path->empty()) continue;
    ASSIGN_OR_RETURN(const std::string pem, ReadFile(*path));
    if (pem.find("-----BEGIN") == pem.npos) return InvalidArgument("{} is not a PEM file", *path);
  }
  return absl::OkStatus();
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
