#include "services/node/node.h"

#include <prometheus/registry.h>
#include <prometheus/text_serializer.h>
#include <spdlog/spdlog.h>

#include <atomic>
#include <csignal>
#include <optional>

#include "core/schedule/warm_up.h"
#include "services/common/http_errors.h"
#include "services/common/store_services.h"
#include "services/common/web_pages.h"
#include "services/corrector/corrector_services.h"
#include "services/corrector/transfer/in_process.h"
#include "services/corrector/watch_relay.h"
#include "services/memory_store/api/json_api.h"
#include "services/memory_store/store_server.h"
#include "services/worker/builtin/built_in_engine.h"
#include "services/worker/builtin/remote_kv.h"
#include "services/worker/dashboard/dashboard.h"
#include "services/worker/engines/outside_engine.h"
#include "services/worker/engines/remote_stager.h"
#include "services/worker/worker.h"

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

}  // namespace

struct Node::Parts {
  explicit Parts(NodeOptions given) : options(std::move(given)) {}

  ~Parts() {
    ready = false;
    if (grpc != nullptr) grpc->SetServing(false);
    if (worker) worker->Drain(absl::Seconds(options.drain_timeout));
    if (store != nullptr) store->EndWatches();
    if (relay_services) relay_services->EndWatches();
    if (corrector_services) corrector_services->EndLoans();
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
      stores = Peers::Of(store->api());
    }
    if (roles.corrector) {
      std::ranges::copy(corrector_services.emplace(*gate).services(), std::back_inserter(services));
    }
    if (roles.corrector && !roles.store) {
      ASSIGN_OR_RETURN(stores, Peers::Find({options.store_address, options.credentials},
                                           {.timeout = options.corrector.store_timeout}));
      relay.emplace(*stores, [this] { return Readiness(); });
      services.push_back(relay_services.emplace(*gate, *relay).chunks());
    }
    if (!services.empty()) {
      GrpcHostOptions host = options.grpc;
      if (roles.corrector) host.stop_grace = absl::Seconds(options.drain_timeout);
      host.tls = options.credentials;
      ASSIGN_OR_RETURN(grpc, GrpcHost::Start(host, services));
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
      return ReplyToProbe(exchange, Readiness(), "ready");
    });
    http->Route("GET", "/livez", [this](HttpExchange& exchange) {
      return ReplyToProbe(exchange, Liveness(), "alive");
    });
    http->Route("GET", "/metrics", [this](HttpExchange& exchange) {
      RefreshMetrics();
      exchange.Reply(200, "text/plain; version=0.0.4",
                     prometheus::TextSerializer().Serialize(metrics.Collect()));
      return absl::OkStatus();
    });
    if (roles.store) AddMemoryRoutes(*http, *gate, store->api());
    if (roles.worker) AddWorkerRoutes();
    return http->Start();
  }

  void AddWorkerRoutes() {
    const auto route = [this](const char* method, const std::string& path,
                              const HttpHandler& handler) {
      http->Route(method, path, [this, handler](HttpExchange& exchange) {
        return started ? handler(exchange) : Unavailable("the worker is starting");
      });
    };
    for (const auto& [path, api] : {std::pair{"/v1/chat/completions", Api::kChatCompletions},
                                    {"/v1/completions", Api::kCompletions},
                                    {"/v1/responses", Api::kResponses},
                                    {kAnthropicPath, Api::kAnthropicMessages}}) {
      route("POST", path,
            [this, api = api](HttpExchange& call) { return worker->Chat(call, api); });
    }
    route("POST", std::string(kAnthropicPath) + "/count_tokens", [this](HttpExchange& call) {
      return worker->CountTokens(call, Api::kAnthropicMessages);
    });
    const std::string responses = "/v1/responses/";
    route("POST", responses + "input_tokens",
          [this](HttpExchange& call) { return worker->CountTokens(call, Api::kResponses); });
    route("GET", responses, [=, this](HttpExchange& call) {
      return worker->GetResponse(call, call.path().substr(responses.size()));
    });
    route("DELETE", responses, [=, this](HttpExchange& call) {
      return worker->DeleteResponse(call, call.path().substr(responses.size()));
    });
    for (const char* end : {"", "/"}) {
      route("GET", std::string(kDashboardPath) + end,
            [this](HttpExchange& call) { return dashboard->Serve(call); });
    }
    const std::string models = "/v1/models";
    route("GET", models, [this](HttpExchange& call) { return worker->Models(call, ""); });
    route("GET", models + "/", [=, this](HttpExchange& call) {
      return worker->Models(call, call.path().substr(models.size() + 1));
    });
  }

  absl::Status LoadModel() {
    ASSIGN_OR_RETURN(runtime, Runtime::Load(options.runtime));
    if (const std::string& remark = runtime->backend->traits().remark; !remark.empty())
      spdlog::info("not using a GPU: {}", remark);
    spdlog::info("{} is on {}: {} MiB of weights, a context of {} tokens", runtime->name,
                 runtime->backend->traits().name, runtime->model->weight_bytes() >> 20,
                 runtime->model->config().context);
    return absl::OkStatus();
  }

  absl::Status WarmUpOn(KvPool& pool) const {
    const bool decodes = options.roles.worker && !options.worker.engine.is_outside();
    return options.warm_up ? WarmUp(*runtime->scheduler, pool, decodes) : absl::OkStatus();
  }

  absl::Status StartCorrector() {
    RETURN_IF_ERROR(LoadModel());
    ASSIGN_OR_RETURN(auto state,
                     CorrectorState::Create(*runtime, options.corrector, *stores, metrics));
    RETURN_IF_ERROR(WarmUpOn(state->memory->pool()));
    corrector.emplace(std::move(state), options.corrector);
    corrector_services->Start(*corrector, hand_over.emplace(*corrector));
    own_corrector.emplace(*corrector, *hand_over);
    return absl::OkStatus();
  }

  absl::Status StartWorker() {
    ASSIGN_OR_RETURN(auto engine, corrector ? EngineForOwnCorrector() : EngineForOtherCorrectors());
    worker.emplace(text != nullptr ? *text : *runtime, std::move(engine),
                   corrector ? *stores : *correctors, *gate, options.worker, metrics);
    dashboard.emplace(worker->activity(), *gate, std::bind_front(&Parts::AskForActivity, this));
    return absl::OkStatus();
  }

  std::vector<v1::GetActivityResponse> AskForActivity(const Caller& caller,
                                                      const v1::GetActivityRequest& request) {
    if (corrector) return {*corrector->GetActivity(caller, request)};
    const RpcClient::Terms terms{absl::Now() + absl::Seconds(2), caller.tenant};
    std::vector<v1::GetActivityResponse> responses;
    for (const auto& peer : correctors->Ranked("")) {
      auto response = peer->rpc->Ask<v1::GetActivityResponse>(terms, request);
      if (response.ok()) responses.push_back(*std::move(response));
    }
    return responses;
  }

  absl::StatusOr<std::unique_ptr<Engine>> EngineForOwnCorrector() {
    if (!options.worker.engine.is_outside()) return MakeBuiltInEngine(*runtime, *own_corrector);
    return MakeOutsideEngine(*runtime, options.worker.engine, *own_corrector);
  }

  absl::StatusOr<std::unique_ptr<Engine>> EngineForOtherCorrectors() {
    const Endpoint address(options.corrector_address, options.credentials);
    CorrectorClientOptions calls{absl::Seconds(options.worker.request_timeout),
                                 options.worker.transfer != "inline"};
    ASSIGN_OR_RETURN(correctors, Peers::Find(address, calls));
    if (!options.worker.engine.is_outside()) {
      RETURN_IF_ERROR(LoadModel());
      ASSIGN_OR_RETURN(remote_kv, MakeRemoteKv(*runtime, options.worker, *correctors));
      RETURN_IF_ERROR(WarmUpOn(remote_kv->pool().pool()));
      return MakeBuiltInEngine(*runtime, *remote_kv);
    }
    if (address.address.find(',') != std::string::npos)
      return InvalidArgument("an outside engine takes its KV from one --corrector");
    calls.timeout /= 2;  // A corrector that hangs leaves the engine half of a request's time.
    remote_stager.emplace(CorrectorClient(address, calls));
    RuntimeOptions model = options.runtime;
    if (model.model.empty()) {
      ASSIGN_OR_RETURN(model.model, AskModelName(*remote_stager));
    }
    ASSIGN_OR_RETURN(text, ModelText::Load(model));
    return MakeOutsideEngine(*text, options.worker.engine, *remote_stager);
  }

  static absl::Status ReplyToProbe(HttpExchange& exchange, const absl::Status& status,
                                   const char* if_well) {
    exchange.Reply(status.ok() ? 200 : 503, "text/plain",
                   (status.ok() ? if_well : Message(status)) + "\n");
    return absl::OkStatus();
  }

  // Fails only for what a new process would mend, and so never for a peer.
  absl::Status Liveness() const {
    return ready && runtime != nullptr ? runtime->backend->Health() : absl::OkStatus();
  }

  absl::Status Readiness() const {
    if (!ready) return Unavailable("starting or stopping");
    // With the other roles at hand, requests that carry their text are still answered.
    if (store != nullptr && !corrector) RETURN_IF_ERROR(store->Readiness());
    RETURN_IF_ERROR(Liveness());
    return worker ? worker->Readiness() : absl::OkStatus();
  }

  void RefreshMetrics() {
    if (store != nullptr) store->RefreshMetrics();
    if (started && corrector) corrector->RefreshMetrics();
    if (started && worker) worker->RefreshMetrics();
  }

  const NodeOptions options;
  prometheus::Registry metrics;
  std::optional<TraceExporter> traces;
  std::atomic<bool> started = false;
  std::atomic<bool> ready = false;  // from then until a stop
  std::unique_ptr<Gate> gate;
  std::unique_ptr<Runtime> runtime;
  std::unique_ptr<ModelText> text;  // in place of the runtime, in front of an outside engine
  std::unique_ptr<StoreServer> store;
  std::unique_ptr<Peers> stores;
  std::unique_ptr<Peers> correctors;
  std::optional<Corrector> corrector;
  std::optional<HandOver> hand_over;
  std::optional<CorrectorServices> corrector_services;
  std::optional<WatchRelay> relay;
  std::optional<StoreServices> relay_services;
  // The worker's KV comes from one of these three.
  std::optional<InProcessCorrector> own_corrector;
  std::unique_ptr<KvSource> remote_kv;
  std::optional<RemoteStager> remote_stager;
  std::optional<Worker> worker;
  std::optional<Dashboard> dashboard;
  std::unique_ptr<GrpcHost> grpc;
  std::optional<HttpHost> http;
};

absl::StatusOr<std::unique_ptr<Node>> Node::Start(NodeOptions options) {
  RETURN_IF_ERROR(options.credentials.Check());
  RETURN_IF_ERROR(CheckExposure(options));
  RETURN_IF_ERROR(CheckEngineOptions(options.worker.engine));
  const Roles roles = options.roles;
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
  if (const std::string& url = parts->options.otlp_endpoint; !url.empty())
    parts->traces.emplace(url);
  RETURN_IF_ERROR(parts->Listen());
  if (roles.corrector) RETURN_IF_ERROR(parts->StartCorrector());
  if (roles.worker) RETURN_IF_ERROR(parts->StartWorker());
  if (parts->grpc != nullptr) parts->grpc->SetServing(true);
  parts->started = parts->ready = true;
  return std::unique_ptr<Node>(new Node(std::move(parts)));
}

Node::Node(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Node::~Node() = default;

std::string Node::grpc_address() const { return parts_->grpc ? parts_->grpc->address() : ""; }

std::string Node::http_address() const { return parts_->http->address(); }

bool Node::is_encoding() const { return parts_->corrector->state().encode_queue.size() > 0; }

const Runtime& Node::runtime() const { return *parts_->runtime; }

}  // namespace memshift
