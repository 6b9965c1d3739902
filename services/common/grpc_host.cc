#include "services/common/grpc_host.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>

#include <mutex>

#include "absl/time/clock.h"
#include "base/status.h"
#include "proto/limits.h"

namespace memshift {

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
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  int port = 0;
  builder.AddListeningPort(address.ToString(), grpc::InsecureServerCredentials(), &port);
  for (grpc::Service* service : services) builder.RegisterService(service);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) return Unavailable("cannot listen on {}", options.address);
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
