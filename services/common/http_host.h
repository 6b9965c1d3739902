#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"
#include "client/cpp/endpoint.h"
#include "services/common/address.h"
#include "services/common/http_exchange.h"

namespace memshift {

struct HttpHostOptions {
  std::string address = kDefaultHttpAddress;
  Credentials tls;  // With a certificate it takes HTTPS alone.
  // Sees each request before it is routed, and may refuse it.
  HttpHandler screen = [](HttpExchange&) { return absl::OkStatus(); };
};

// An HTTP/1.1 port, with a thread for each connection. docs/operate/security.md gives its limits.
class HttpHost {
 public:
  explicit HttpHost(HttpHostOptions options);
  ~HttpHost();

  // Call before Start. A path that ends with a slash takes all below it, and GET takes HEAD too.
  void Route(std::string method, std::string path, HttpHandler handler);

  // Binds the port, and serves on other threads.
  absl::Status Start();

  // HOST:PORT, with the port that Start bound.
  const std::string& address() const;

  // Closes the port and waits for the running handlers. The destructor also calls it.
  void Stop();

 private:
  class Server;

  const std::unique_ptr<Server> server_;
};

}  // namespace memshift
