#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/endpoint.h"
#include "services/common/address.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace memshift {

struct GrpcHostOptions {
  std::string address = kDefaultGrpcAddress;
  // How long Stop lets calls finish before it cancels them.
  absl::Duration stop_grace = absl::Seconds(3);
  // With a certificate it takes TLS alone, and checks any client's certificate against `tls_ca`.
  Credentials tls;
};

// A listening gRPC server, with the standard health and reflection services.
class GrpcHost {
 public:
  // The services must outlive the host.
  static absl::StatusOr<std::unique_ptr<GrpcHost>> Start(
      const GrpcHostOptions& options, const std::vector<grpc::Service*>& services);
  ~GrpcHost();

  // HOST:PORT, with the port that was bound.
  const std::string& address() const { return address_; }

  // What the health service answers. It starts as true.
  void SetServing(bool serving);

  // Refuses new calls and returns once every handler has. End endless streams first, or it takes
  // the whole grace. The destructor also calls it.
  void Stop();

 private:
  GrpcHost(std::unique_ptr<grpc::Server> server, std::string address, absl::Duration stop_grace);

  std::unique_ptr<grpc::Server> server_;
  std::string address_;
  absl::Duration stop_grace_;
};

}  // namespace memshift
