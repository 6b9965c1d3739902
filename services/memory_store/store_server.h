#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "services/memory_store/options.h"

namespace grpc {
class Service;
}
namespace prometheus {
class Registry;
}

namespace memshift {

class Gate;
class StoreApi;

// The memory store with its gRPC services, for a process to host.
class StoreServer {
 public:
  // `gate` and `metrics` must outlive the server.
  static absl::StatusOr<std::unique_ptr<StoreServer>> Open(const StoreOptions& options, Gate& gate,
                                                           prometheus::Registry& metrics);
  ~StoreServer();

  StoreApi& api();  // for the roles of this process
  // Stop their host before destroying this.
  std::vector<grpc::Service*> services();

  // Ends the open Watch streams and any later one, so that the host can stop at once.
  void EndWatches();

  absl::Status Readiness() const;
  void RefreshMetrics();

 private:
  struct Parts;
  explicit StoreServer(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace memshift
