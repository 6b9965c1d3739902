#pragma once

#include <memory>
#include <string>

#include "core/model/runtime_options.h"
#include "services/common/grpc_host.h"
#include "services/common/http_host.h"
#include "services/corrector/options.h"
#include "services/memory_store/options.h"
#include "services/worker/options.h"

namespace memshift {

struct Runtime;

struct Roles {
  bool store = true;
  bool corrector = true;
  bool worker = true;
};

struct NodeOptions {
  Roles roles;
  GrpcHostOptions grpc;  // of the store and the corrector
  HttpHostOptions http;
  StoreOptions store;
  RuntimeOptions runtime;
  CorrectorOptions corrector;
  WorkerOptions worker;
  int64_t kv_pool = 0;                                             // Sets that of both.
  double session_ttl = absl::ToDoubleSeconds(kDefaultSessionTtl);  // Sets that of all three.
  // Of roles that run elsewhere.
  std::string store_address = kDefaultGrpcAddress;
  std::string corrector_address = kDefaultCorrectorAddress;
  std::string keys;            // The file of API keys. Without one, all callers are one tenant.
  bool allow_no_keys = false;  // beyond loopback
  Credentials credentials;     // For calling other roles. Its certificate is also the listeners'.
  std::string otlp_endpoint;   // where traces go, or empty
  bool warm_up = true;         // a GPU
  double drain_timeout = 20;   // seconds that running requests get at a stop
};

// The roles that one process runs. They call each other directly, and other processes over gRPC.
class Node {
 public:
  // Takes the ports and the data folder before it loads the model, so that those errors come at
  // once, and so that health checks are answered meanwhile.
  static absl::StatusOr<std::unique_ptr<Node>> Start(NodeOptions options);
  // Lets running requests finish.
  ~Node();

  std::string grpc_address() const;  // empty for a worker alone
  std::string http_address() const;
  const Runtime& runtime() const;  // not for a store alone
  bool is_encoding() const;        // only with a corrector

 private:
  struct Parts;
  explicit Node(std::unique_ptr<Parts> parts);

  std::unique_ptr<Parts> parts_;
};

}  // namespace memshift
