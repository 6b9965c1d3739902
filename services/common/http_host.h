#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "absl/status/status.h"
#include "client/cpp/endpoint.h"
#include "services/common/address.h"

namespace httplib {
class Server;
}
namespace prometheus {
class Registry;
}

namespace memshift {

struct HttpHostOptions {
  std::string address = kDefaultHttpAddress;
  int threads = 8;  // An open connection holds one.
  Credentials tls;  // With a certificate it takes HTTPS alone.
};

// A role's HTTP port: /healthz, /metrics and the caller's own routes.
class HttpHost {
 public:
  // /healthz answers 200 while `readiness` is OK, and otherwise 503 with its message. Both
  // functions are called from many threads. `metrics` must outlive the host.
  HttpHost(HttpHostOptions options, const prometheus::Registry& metrics,
           std::function<absl::Status()> readiness, std::function<void()> refresh_metrics);
  ~HttpHost();

  // For adding routes and handlers, before Start.
  httplib::Server& routes() { return *server_; }

  // Binds the port, and serves on other threads.
  absl::Status Start();

  // HOST:PORT, with the port that Start bound.
  const std::string& address() const { return options_.address; }

  // Closes the port and waits for the running handlers. The destructor also calls it.
  void Stop();

 private:
  HttpHostOptions options_;
  std::unique_ptr<httplib::Server> server_;
  std::thread listener_;
  std::atomic<bool> listener_ended_ = false;
};

}  // namespace memshift
