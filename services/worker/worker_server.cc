#include "services/worker/worker_server.h"

#include <spdlog/spdlog.h>

#include "services/common/gate.h"
#include "services/common/http_errors.h"
#include "services/common/http_host.h"
#include "services/common/logging.h"
#include "services/worker/chat_reply.h"
#include "services/worker/worker.h"

namespace memshift {
namespace {

constexpr std::string_view kModelsPath = "/v1/models/";

}  // namespace

class WorkerServer::Routes {
 public:
  Routes(HttpHost& host, Gate& gate, prometheus::Registry& metrics)
      : gate_(gate),
        metrics_(metrics),
        requests_(Counters(metrics, "worker_requests_total", "Chat requests, by status code")) {
    host.Route("POST", "/v1/chat/completions", [this](HttpExchange& http) {
      const absl::Time start = absl::Now();
      absl::Status streamed;
      absl::Status status = Chat(http, streamed);
      Count(status.ok() ? streamed : status, start);
      return status;
    });
    host.Route("GET", "/v1/models", [this](HttpExchange& http) { return Models(http, ""); });
    host.Route("GET", std::string(kModelsPath), [this](HttpExchange& http) {
      return Models(http, http.path().substr(kModelsPath.size()));
    });
  }

  void Start(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
             const WorkerOptions& options) {
    worker_ = std::make_unique<Worker>(model, std::move(engine), correctors, options, metrics_);
    started_ = true;
  }

  absl::StatusOr<Worker*> worker() const {
    if (!started_) return Unavailable("the worker is starting");
    return worker_.get();
  }

 private:
  absl::StatusOr<Pass> Admit(const HttpExchange& http) const {
    return gate_.Admit({http.Header("Authorization")}, Access::kRead);
  }

  static absl::StatusOr<ChatRequest> ReadChat(HttpExchange& http, const Worker& worker) {
    ASSIGN_OR_RETURN(const std::string body, http.ReadBody());
    return ParseChatRequest(body, worker.abilities());
  }

  // A stream sends its own failure, as its last event, and leaves it in `streamed`.
  absl::Status Chat(HttpExchange& http, absl::Status& streamed) {
    ASSIGN_OR_RETURN(const Pass pass, Admit(http));
    ASSIGN_OR_RETURN(Worker* const worker, this->worker());
    // Before the body, so that seats also bound the memory that bodies take.
    ASSIGN_OR_RETURN(Capacity::Seat seat, worker->TakeSeat(pass.tenant));
    ASSIGN_OR_RETURN(ChatRequest chat, ReadChat(http, *worker));
    chat.tenant = pass.tenant;
    const ChatReply reply(worker->model(), chat);
    const auto interrupt = [&http] {
      return http.HungUp() ? Cancelled("the client has gone") : absl::OkStatus();
    };
    ASSIGN_OR_RETURN(auto answer, worker->Begin(std::move(chat), std::move(seat), interrupt));

    if (answer->request().stream) {
      http.SetHeader("Cache-Control", "no-cache");
      http.BeginStream(200, "text/event-stream");
      streamed = Stream(*answer, reply, http);
      return absl::OkStatus();
    }
    AnswerPart whole;
    while (!answer->finished()) {
      ASSIGN_OR_RETURN(AnswerPart more, answer->Next());
      whole.Append(std::move(more));
    }
    const std::string body = reply.Whole(whole, answer->report());
    answer.reset();  // Its seat is free by the time that the client asks again.
    http.Reply(200, kJsonType, body);
    return absl::OkStatus();
  }

  static absl::Status Stream(Answer& answer, ChatReply reply, HttpExchange& http) {
    for (bool first = true; !answer.finished(); first = false) {
      const absl::StatusOr<AnswerPart> part = answer.Next();
      std::string events;
      if (!part.ok()) {
        events = ErrorEvent(part.status());
      } else if (first || !part->empty()) {
        events = reply.PartEvent(*part, first);
      }
      if (answer.finished()) events += reply.LastEvents(answer.report());
      RETURN_IF_ERROR(http.Write(events));
      RETURN_IF_ERROR(part.status());
    }
    return absl::OkStatus();
  }

  absl::Status Models(HttpExchange& http, const std::string& id) const {
    RETURN_IF_ERROR(Admit(http).status());
    ASSIGN_OR_RETURN(const Worker* const worker, this->worker());
    const ModelText& text = worker->model();
    if (!id.empty() && id != text.name) return NotFound("there is no model {:.128}", id);
    const std::string model = ModelBody(text.name, created_, text.config.context);
    http.Reply(200, kJsonType, id.empty() ? R"({"object":"list","data":[)" + model + "]}" : model);
    return absl::OkStatus();
  }

  void Count(const absl::Status& status, absl::Time start) {
    LogRequest("Chat", status, absl::Now() - start);
    requests_.Add({{"code", absl::StatusCodeToString(status.code())}}).Increment();
    if (!status.ok() && HttpStatus(status) == 500) spdlog::error("chat: {}", Message(status));
  }

  Gate& gate_;
  prometheus::Registry& metrics_;
  prometheus::Family<prometheus::Counter>& requests_;
  const int64_t created_ = absl::ToUnixSeconds(absl::Now());
  std::unique_ptr<Worker> worker_;
  std::atomic<bool> started_ = false;
};

WorkerServer::WorkerServer(HttpHost& host, Gate& gate, prometheus::Registry& metrics)
    : routes_(std::make_unique<Routes>(host, gate, metrics)) {}

WorkerServer::~WorkerServer() = default;

void WorkerServer::Start(const ModelText& model, std::unique_ptr<Engine> engine,
                         const Peers& correctors, const WorkerOptions& options) {
  routes_->Start(model, std::move(engine), correctors, options);
}

absl::Status WorkerServer::Readiness() const {
  ASSIGN_OR_RETURN(const Worker* const worker, routes_->worker());
  return worker->Readiness();
}

void WorkerServer::RefreshMetrics() {
  if (const auto worker = routes_->worker(); worker.ok()) (*worker)->RefreshMetrics();
}

void WorkerServer::Drain(absl::Duration grace) {
  if (const auto worker = routes_->worker(); worker.ok()) (*worker)->Drain(grace);
}

}  // namespace memshift
