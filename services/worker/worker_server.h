#pragma once

#include <memory>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "services/worker/options.h"

namespace prometheus {
class Registry;
}

namespace memshift {

class Peers;
class Engine;
class Gate;
class HttpHost;
struct ModelText;

// The worker with its HTTP routes, for a process to host. Stop the host before destroying it.
class WorkerServer {
 public:
  // Adds the routes, which answer 503 until Start. `gate` and `metrics` must outlive the server.
  WorkerServer(HttpHost& host, Gate& gate, prometheus::Registry& metrics);
  ~WorkerServer();

  // `model` must outlive the server.
  void Start(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
             const WorkerOptions& options);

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
