#pragma once

#include <memory>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "services/corrector/options.h"

namespace grpc {
class Service;
}
namespace prometheus {
class Registry;
}

namespace memshift {

class Gate;
class Peers;
struct Runtime;

// The corrector with its gRPC services, for a process to host. Stop the host before destroying it.
class CorrectorServer {
 public:
  // `gate` and `metrics` must outlive the server.
  CorrectorServer(Gate& gate, prometheus::Registry& metrics);
  ~CorrectorServer();

  // Their calls are UNAVAILABLE until Start has succeeded.
  std::vector<grpc::Service*> services();

  // Apart from the constructor because the store may be on the same host, whose port is known only
  // once it listens. `runtime` must outlive the server.
  absl::Status Start(const Runtime& runtime, const CorrectorOptions& options, const Peers& stores);

  void RefreshMetrics();

 private:
  class Service;

  std::unique_ptr<Service> service_;
};

}  // namespace memshift
