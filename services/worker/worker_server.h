#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "services/worker/options.h"

namespace httplib {
class Server;
}
namespace prometheus {
class Registry;
}

namespace memshift {

struct Runtime;

// The worker with its HTTP routes, for a process to host. Stop the host before destroying it.
class WorkerServer {
 public:
  // Adds the routes, which answer 503 until Start has succeeded. `metrics` must outlive the server.
  WorkerServer(httplib::Server& routes, prometheus::Registry& metrics);
  ~WorkerServer();

  // `corrector` is HOST:PORT, and need not be up yet. `runtime` must outlive the server.
  absl::Status Start(const Runtime& runtime, const WorkerOptions& options,
                     const std::string& corrector);

  // OK if a request could be answered now.
  absl::Status Readiness() const;
  void RefreshMetrics();

  // Refuses new requests, and returns once the running ones have ended. After `grace` it ends them.
  void Drain(absl::Duration grace);

 private:
  class Routes;

  std::unique_ptr<Routes> routes_;
};

}  // namespace memshift
