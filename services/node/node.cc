#include "services/node/node.h"

#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <csignal>
#include <optional>

#include "base/temp_folder.h"
#include "core/model/runtime.h"
#include "services/common/gate.h"
#include "services/common/web_pages.h"
#include "services/corrector/corrector_server.h"
#include "services/corrector/watch_relay.h"
#include "services/memory_store/json_api.h"
#include "services/memory_store/store_server.h"
#include "services/worker/built_in_engine.h"
#include "services/worker/outside/outside_engine.h"
#include "services/worker/worker_server.h"

namespace memshift {
namespace {

absl::Status CheckExposure(const NodeOptions& options) {
  if (!options.keys.empty() || options.allow_no_keys) return absl::OkStatus();
  const Roles& roles = options.roles;
  // A corrector's HTTP port has only its health and metrics.
  for (const auto& [serves, text] :
       {std::pair{roles.store || roles.corrector, options.grpc.address},
        {roles.store || roles.worker, options.http.address}}) {
    ASSIGN_OR_RETURN(const Address address, ParseAddress(text));
    if (serves && !IsLoopback(address)) {
      return InvalidArgument(
          "anyone who reaches {} could read all notes: give --keys, or --allow-no-keys", text);
    }
  }
  return absl::OkStatus();
}

// How this process reaches its own listener.
absl::StatusOr<std::string> OwnAddress(const std::string& bound) {
  ASSIGN_OR_RETURN(Address address, ParseAddress(bound));
  if (address.host == "0.0.0.0" || address.host == "::") address.host = "127.0.0.1";
  return address.ToString();
}

}  // namespace

struct Node::Parts {
  explicit Parts(NodeOptions given) : options(std::move(given)) {}

  ~Parts() {
    ready = false;
    if (grpc != nullptr) grpc->SetServing(false);
    if (worker) worker->Drain(absl::Seconds(options.drain_timeout));
    if (store != nullptr) store->EndWatches();
    if (relay) relay->EndWatches();
    if (grpc != nullptr) grpc->Stop();
    if (http) http->Stop();
  }

  absl::Status Listen() {
    const Roles& roles = options.roles;
    ASSIGN_OR_RETURN(gate, Gate::Open(options.keys, !options.credentials.tls_ca.empty() &&
                                                        !options.credentials.tls_cert.empty()));
    std::vector<grpc::Service*> services;
    if (roles.store) {
      ASSIGN_OR_RETURN(store, StoreServer::Open(options.store, *gate, metrics));
      services = store->services();
    }
    if (roles.corrector) {
      for (grpc::Service* service : corrector.emplace(*gate, metrics).services())
        services.push_back(service);
    }
    if (roles.corrector && !roles.store) {
      RETURN_IF_ERROR(FindStores({options.store_address, options.credentials}));
      services.push_back(&relay.emplace(*gate, *stores, [this] { return Readiness(); }));
    }
    if (!services.empty()) {
      GrpcHostOptions host = options.grpc;
      if (roles.corrector) host.stop_grace = absl::Seconds(options.drain_timeout);
      host.tls = options.credentials;
      // The certificate need not be for the name by which a process would call itself.
      if (!host.tls.tls_cert.empty()) {
        ASSIGN_OR_RETURN(socket_folder, TempFolder::Create());
        host.own_socket = socket_folder->path() / "grpc";
      }
      ASSIGN_OR_RETURN(grpc, GrpcHost::Start(host, services));
      ASSIGN_OR_RETURN(own_address, OwnAddress(grpc->address()));
      if (socket_folder != nullptr) own_address = "unix:" + host.own_socket;
      grpc->SetServing(false);
    }
    return ListenForHttp();
  }

  absl::Status ListenForHttp() {
    const Roles& roles = options.roles;
    HttpHostOptions host = options.http;
    host.tls = options.credentials;
    if (options.keys.empty() && (roles.store || roles.worker)) {
      host.screen = std::bind_front(RefuseWebPages, /*checks_host=*/!options.allow_no_keys);
    }
    http.emplace(host);
    http->Route("GET", "/healthz", [this](HttpExchange& exchange) {
      const absl::Status status = Readiness();
      exchange.Reply(status.ok() ? 200 : 503, "text/plain",
                     (status.ok() ? "ready" : Message(status)) + "\n");
      return absl::OkStatus();
    });
    http->Route("GET", "/metrics", [this](HttpExchange& exchange) {
      RefreshMetrics();
      exchange.Reply(200, "text/plain; version=0.0.4",
                     prometheus::TextSerializer().Serialize(metrics.Collect()));
      return absl::OkStatus();
    });
    if (roles.store) AddMemoryRoutes(*http, *gate, own_address);
    if (roles.worker) worker.emplace(*http, *gate, metrics);
    return http->Start();
  }

  absl::Status FindStores(const Endpoint& all) {
    ASSIGN_OR_RETURN(stores, Peers::Find(all, {.timeout = options.corrector.store_timeout}));
    return absl::OkStatus();
  }

  absl::Status StartModelRoles() {
    const Endpoint own(own_address, {gate->own_key()});
    if (store) RETURN_IF_ERROR(FindStores(own));
    const Endpoint corrector_address =
        corrector ? own : Endpoint(options.corrector_address, options.credentials);
    if (worker) {
      ASSIGN_OR_RETURN(
          correctors, Peers::Find(corrector_address, {absl::Seconds(options.worker.request_timeout),
                                                      options.worker.transfer != "inline"}));
    }
    if (!corrector && options.worker.engine.is_outside()) {
      if (options.corrector_address.find(',') != std::string::npos)
        return InvalidArgument("an outside engine takes its KV from one --corrector");
      RuntimeOptions model = options.runtime;
      if (model.model.empty()) {
        ASSIGN_OR_RETURN(model.model, AskModelName(corrector_address));
      }
      ASSIGN_OR_RETURN(text, ModelText::Load(model));
      return StartWorker(*text, corrector_address);
    }
    ASSIGN_OR_RETURN(runtime, Runtime::Load(options.runtime));
    if (corrector) RETURN_IF_ERROR(corrector->Start(*runtime, options.corrector, *stores));
    if (worker) RETURN_IF_ERROR(StartWorker(*runtime, corrector_address));
    if (const std::string& remark = runtime->backend->traits().remark; !remark.empty())
      spdlog::info("not using a GPU: {}", remark);
    spdlog::info("{} is on {}: {} MiB of weights, a context of {} tokens", runtime->name,
                 runtime->backend->traits().name, runtime->model->weight_bytes() >> 20,
                 runtime->model->config().context);
    return absl::OkStatus();
  }

  absl::Status StartWorker(const ModelText& model, const Endpoint& corrector_address) {
    ASSIGN_OR_RETURN(auto engine, options.worker.engine.is_outside()
                                      ? MakeOutsideEngine(model, options.worker, corrector_address)
                                      : MakeBuiltInEngine(*runtime, options.worker, *correctors));
    if (worker) worker->Start(model, std::move(engine), *correctors, options.worker);
    return absl::OkStatus();
  }

  absl::Status Readiness() const {
    if (!ready) return Unavailable("starting or stopping");
    // With the other roles at hand, requests that carry their text are still answered.
    if (store != nullptr && !corrector) RETURN_IF_ERROR(store->Readiness());
    if (runtime != nullptr) RETURN_IF_ERROR(runtime->backend->Health());
    return worker ? worker->Readiness() : absl::OkStatus();
  }

  void RefreshMetrics() {
    if (store != nullptr) store->RefreshMetrics();
    if (corrector) corrector->RefreshMetrics();
    if (worker) worker->RefreshMetrics();
  }

  const NodeOptions options;
  prometheus::Registry metrics;
  std::atomic<bool> ready = false;
  std::unique_ptr<Gate> gate;
  std::unique_ptr<TempFolder> socket_folder;
  std::string own_address;  // of the gRPC services
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<ModelText> text;  // in place of the runtime, in front of an outside engine
  std::unique_ptr<StoreServer> store;
  std::unique_ptr<Peers> stores;
  std::unique_ptr<Peers> correctors;
  std::optional<CorrectorServer> corrector;
  std::optional<WatchRelay> relay;
  std::optional<WorkerServer> worker;
  std::unique_ptr<GrpcHost> grpc;
  std::optional<HttpHost> http;
};

absl::StatusOr<std::unique_ptr<Node>> Node::Start(NodeOptions options) {
  RETURN_IF_ERROR(options.credentials.Check());
  RETURN_IF_ERROR(CheckExposure(options));
  RETURN_IF_ERROR(CheckEngineOptions(options.worker.engine));
  const Roles& roles = options.roles;
  if (options.runtime.model.empty() &&
      (roles.corrector || (roles.worker && !options.worker.engine.is_outside()))) {
    return InvalidArgument("--model is required");
  }
  options.corrector.kv_pool = options.worker.kv_pool = options.kv_pool;
  options.store.session_ttl = options.corrector.session_ttl = options.worker.session_ttl =
      absl::Seconds(options.session_ttl);
  // A write to a closed socket, or past a limit on a file's size, then fails like any other.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  auto parts = std::make_unique<Parts>(std::move(options));
  RETURN_IF_ERROR(parts->Listen());
  if (parts->corrector || parts->worker) RETURN_IF_ERROR(parts->StartModelRoles());
  if (parts->grpc != nullptr) parts->grpc->SetServing(true);
  parts->ready = true;
  return std::unique_ptr<Node>(new Node(std::move(parts)));
}

Node::Node(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Node::~Node() = default;

std::string Node::grpc_address() const { return parts_->grpc ? parts_->grpc->address() : ""; }

std::string Node::http_address() const { return parts_->http->address(); }

const Runtime& Node::runtime() const { return *parts_->runtime; }

}  // namespace memshift
