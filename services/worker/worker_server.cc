#include "services/worker/worker_server.h"

#include <httplib.h>
#include <spdlog/spdlog.h>

#include "services/common/gate.h"
#include "services/common/http_errors.h"
#include "services/common/logging.h"
#include "services/worker/chat_reply.h"
#include "services/worker/hang_up.h"
#include "services/worker/worker.h"

namespace memshift {
namespace {

constexpr char kJson[] = "application/json";

}  // namespace

class WorkerServer::Routes {
 public:
  Routes(httplib::Server& server, Gate& gate, prometheus::Registry& metrics)
      : gate_(gate),
        metrics_(metrics),
        requests_(Counters(metrics, "worker_requests_total", "Chat requests, by status code")) {
    server.Post("/v1/chat/completions",
                [this](const httplib::Request& request, httplib::Response& response,
                       const httplib::ContentReader& read) {
                  const RequestScope scope(BeginRequest(request, response));
                  const absl::Time start = absl::Now();
                  const absl::Status status = Chat(request, response, read, start);
                  if (status.ok()) return;
                  Count(status, start);
                  SetError(status, response);
                });
    server.Get("/v1/models(?:/(.+))?",
               [this](const httplib::Request& request, httplib::Response& response) {
                 const absl::Status status = Models(request, response);
                 if (!status.ok()) SetError(status, response);
               });
    server.set_error_handler([](const httplib::Request& request, httplib::Response& response) {
      if (response.status != 404 || !response.body.empty()) return;
      SetError(NotFound("there is no route {} {:.128}", request.method, request.path), response);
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
  absl::StatusOr<Pass> Admit(const httplib::Request& request) const {
    return gate_.Admit({request.get_header_value("Authorization")}, Access::kRead);
  }

  absl::Status Chat(const httplib::Request& request, httplib::Response& response,
                    const httplib::ContentReader& read, absl::Time start) {
    const auto body = ReadBody(request, read, response);
    RETURN_IF_ERROR(body.status());
    ASSIGN_OR_RETURN(const Pass pass, Admit(request));
    ASSIGN_OR_RETURN(Worker* const worker, this->worker());
    ASSIGN_OR_RETURN(ChatRequest chat, ParseChatRequest(*body, worker->abilities()));
    chat.tenant = pass.tenant;
    const ChatReply reply(worker->model(), chat);
    const auto interrupt = [watch = std::make_shared<HangUpWatch>(request)] {
      return watch->HungUp() ? Cancelled("the client has gone") : absl::OkStatus();
    };
    ASSIGN_OR_RETURN(const auto answer, worker->Begin(std::move(chat), interrupt));

    if (answer->request().stream) {
      response.set_header("Cache-Control", "no-cache");
      response.set_chunked_content_provider(
          "text/event-stream",
          [this, answer, reply, start, id = RequestScope::id()](size_t, httplib::DataSink& sink) {
            const RequestScope scope(id);
            Count(Stream(*answer, reply, sink), start);
            sink.done();
            return true;
          });
      return absl::OkStatus();
    }
    AnswerPart whole;
    while (!answer->finished()) {
      ASSIGN_OR_RETURN(AnswerPart more, answer->Next());
      whole.Append(std::move(more));
    }
    response.set_content(reply.Whole(whole, answer->report()), kJson);
    Count(absl::OkStatus(), start);
    return absl::OkStatus();
  }

  static absl::Status Stream(Answer& answer, ChatReply reply, httplib::DataSink& sink) {
    for (bool first = true; !answer.finished(); first = false) {
      const absl::StatusOr<AnswerPart> part = answer.Next();
      std::string events;
      if (!part.ok()) {
        events = ErrorEvent(part.status());
      } else if (first || !part->empty()) {
        events = reply.PartEvent(*part, first);
      }
      if (answer.finished()) events += reply.LastEvents(answer.report());
      // An empty write would end the stream.
      if (!events.empty() && !sink.write(events.data(), events.size())) {
        return Cancelled("the client has gone");
      }
      RETURN_IF_ERROR(part.status());
    }
    return absl::OkStatus();
  }

  absl::Status Models(const httplib::Request& request, httplib::Response& response) const {
    RETURN_IF_ERROR(Admit(request).status());
    const std::string id = request.matches[1];
    ASSIGN_OR_RETURN(const Worker* const worker, this->worker());
    const ModelText& text = worker->model();
    if (!id.empty() && id != text.name) return NotFound("there is no model {:.128}", id);
    const std::string model = ModelBody(text.name, created_, text.config.context);
    response.set_content(id.empty() ? R"({"object":"list","data":[)" + model + "]}" : model, kJson);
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

WorkerServer::WorkerServer(httplib::Server& routes, Gate& gate, prometheus::Registry& metrics)
    : routes_(std::make_unique<Routes>(routes, gate, metrics)) {}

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
