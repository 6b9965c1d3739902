#include "services/common/grpc_host.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include "absl/time/clock.h"
#include "base/file.h"
#include "base/status.h"
#include "proto/limits.h"

namespace memshift {
namespace {

absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> ServerCredentialsOf(
    const Credentials& tls) {
  if (tls.tls_cert.empty()) return grpc::InsecureServerCredentials();
  // Tenants have keys alone, so it is the gate that asks services for their certificates.
  grpc::SslServerCredentialsOptions options(tls.tls_ca.empty()
                                                ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                                : GRPC_SSL_REQUEST_CLIENT_CERTIFICATE_AND_VERIFY);
  auto& pair = options.pem_key_cert_pairs.emplace_back();
  ASSIGN_OR_RETURN(pair.private_key, ReadFile(tls.tls_key));
  ASSIGN_OR_RETURN(pair.cert_chain, ReadFile(tls.tls_cert));
  if (!tls.tls_ca.empty()) {
    ASSIGN_OR_RETURN(options.pem_root_certs, ReadFile(tls.tls_ca));
  }
  return grpc::SslServerCredentials(options);
}

}  // namespace

absl::StatusOr<std::unique_ptr<GrpcHost>> GrpcHost::Start(
    const GrpcHostOptions& options, const std::vector<grpc::Service*>& services) {
  ASSIGN_OR_RETURN(Address address, ParseAddress(options.address));
  RETURN_IF_ERROR(CheckCanListen(address));

  static std::once_flag once;
  std::call_once(once, [] {
    grpc::EnableDefaultHealthCheckService(true);
    grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  });

  grpc::ServerBuilder builder;
  // By default two servers share a port silently, and each gets some of the calls.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 45'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
  // gRPC inflates a message before any key is checked, and before its limit on size.
  for (const auto algorithm : {GRPC_COMPRESS_DEFLATE, GRPC_COMPRESS_GZIP}) {
    builder.SetCompressionAlgorithmSupportStatus(algorithm, false);
  }
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  int port = 0;
  ASSIGN_OR_RETURN(const auto credentials, ServerCredentialsOf(options.tls));
  builder.AddListeningPort(address.ToString(), credentials, &port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server)
    return Unavailable("cannot listen on {}{}", options.address,
                       options.tls.tls_cert.empty() ? "" : " with this certificate and key");
  address.port = port;
  return std::unique_ptr<GrpcHost>(
      new GrpcHost(std::move(server), address.ToString(), options.stop_grace));
}

GrpcHost::GrpcHost(std::unique_ptr<grpc::Server> server, std::string address,
                   absl::Duration stop_grace)
    : server_(std::move(server)), address_(std::move(address)), stop_grace_(stop_grace) {}

GrpcHost::~GrpcHost() { Stop(); }

void GrpcHost::SetServing(bool serving) {
  server_->GetHealthCheckService()->SetServingStatus(serving);
}

void GrpcHost::Stop() {
  if (!server_) return;
  server_->GetHealthCheckService()->Shutdown();
  server_->Shutdown(absl::ToChronoTime(absl::Now() + stop_grace_));
  server_.reset();
}

}  // namespace memshift
