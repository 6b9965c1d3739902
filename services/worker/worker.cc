#include "services/worker/worker.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "services/common/http_errors.h"
#include "services/common/logging.h"
#include "services/worker/api/chat_reply.h"

namespace memshift {

// A request that has a seat, and that a stop or an erasure waits for.
struct Worker::Running {
  ~Running() {
    if (answer) {
      const AnswerReport& report = answer->report();
      worker.metrics_.completion_tokens.Increment(report.completion_tokens);
      for (const v1::GuardStep& step : report.prompt.prefill.guard().steps()) {
        worker.metrics_.guard_steps.Add({{"reason", step.reason()}}).Increment();
      }
    }
    answer.reset();
    entry.reset();
    const MutexLock lock(worker.mutex_);
    --worker.running_;
  }

  Worker& worker;
  CallLimit::Seat seat;
  std::atomic<bool> erased = false;
  std::shared_ptr<void> entry;  // in answers_
  std::optional<Answer> answer;
};

Worker::Worker(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
               Gate& gate, const WorkerOptions& options, prometheus::Registry& metrics)
    : model_(model),
      engine_(std::move(engine)),
      correctors_(correctors),
      gate_(gate),
      abilities_{model.config.vocabulary, options.engine.is_outside(), model.config.context,
                 model.config.sampling, model.config.max_new_tokens},
      timeout_(absl::Seconds(options.request_timeout)),
      capacity_(options.max_requests, "chats at once"),
      metrics_{metrics},
      watcher_(correctors, {.on_event = std::bind_front(&Worker::Erase, this),
                            .on_reset =
                                [this] {
                                  engine_->Forget(nullptr);
                                  return StoreWatcher::Rest();
                                },
                            .only_erasures = true}) {}

absl::Status Worker::Chat(HttpExchange& http) {
  const absl::Time start = absl::Now();
  absl::Status outcome;
  absl::Status unsent = RunStages(http, outcome);
  outcome.Update(unsent);
  LogRequest("Chat", outcome, absl::Now() - start);
  metrics_.requests.Add({{"code", absl::StatusCodeToString(outcome.code())}}).Increment();
  if (!outcome.ok() && HttpStatus(outcome) == 500) spdlog::error("chat: {}", Message(outcome));
  return unsent;
}

// A request, from top to bottom. A stream sends its own failure, and leaves it in `streamed`.
absl::Status Worker::RunStages(HttpExchange& http, absl::Status& streamed) {
  ASSIGN_OR_RETURN(const Caller caller, gate_.Admit({http.Header("Authorization")}, Access::kRead));
  // Before the body, so that seats also bound the memory that bodies take.
  ASSIGN_OR_RETURN(CallLimit::Seat seat, capacity_.Take(caller.tenant));

  ASSIGN_OR_RETURN(ChatRequest request, Parse(http, caller.tenant));

  ASSIGN_OR_RETURN(auto running, Enter(std::move(request), std::move(seat), http));
  Answer& answer = *running->answer;

  RETURN_IF_ERROR(Prefill(answer));

  if (answer.request().stream) {
    streamed = DecodeStream(answer, http);
    return absl::OkStatus();
  }
  ASSIGN_OR_RETURN(const std::string body, DecodeWhole(answer));
  running.reset();  // Its seat is free by the time that the client asks again.
  http.Reply(200, kJsonType, body);
  return absl::OkStatus();
}

absl::StatusOr<ChatRequest> Worker::Parse(HttpExchange& http, const std::string& tenant) const {
  ASSIGN_OR_RETURN(const std::string body, http.ReadBody());
  ASSIGN_OR_RETURN(ChatRequest request, ParseChatRequest(body, abilities_));
  request.tenant = tenant;
  return request;
}

absl::StatusOr<std::unique_ptr<Worker::Running>> Worker::Enter(ChatRequest request,
                                                               CallLimit::Seat seat,
                                                               const HttpExchange& http) {
  {
    const MutexLock lock(mutex_);
    if (draining_) return Unavailable("the worker is stopping");
    ++running_;
  }
  std::unique_ptr<Running> running(new Running{*this, std::move(seat)});
  std::atomic<bool>& erased = running->erased;
  running->entry =
      answers_.Enter(request.tenant, request.prefill.prompt().user(), [&erased] { erased = true; });
  running->answer.emplace(
      model_, std::move(request), [this, &erased, &http, end = absl::Now() + timeout_] {
        if (erased) return Aborted("an erasure has ended the request");
        if (out_of_grace_) return Unavailable("the worker is stopping");
        if (absl::Now() >= end)
          return DeadlineExceeded("the request took over {}", absl::FormatDuration(timeout_));
        return http.HungUp() ? Cancelled("the client has gone") : absl::OkStatus();
      });
  return running;
}

// Returns once the engine has the prompt's KV.
absl::Status Worker::Prefill(Answer& answer) {
  const absl::Time start = absl::Now();
  const absl::Status begun = answer.Begin(*engine_);
  if (absl::IsUnauthenticated(begun) || absl::IsPermissionDenied(begun)) {
    return Internal("a service refuses another's credentials: {}", Message(begun));
  }
  if (absl::IsResourceExhausted(begun)) return WithRetryHint(begun, absl::Seconds(1));
  RETURN_IF_ERROR(begun);
  const PromptReport& report = answer.report().prompt;
  metrics_.transfers.Add({{"transfer", report.transfer}}).Increment();
  if (report.prefill.has_fallback())
    metrics_.fallbacks.Add({{"reason", report.prefill.fallback().reason()}}).Increment();
  ObserveSeconds(metrics_.prefill_seconds, {}, absl::Now() - start);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Worker::DecodeWhole(Answer& answer) const {
  const ChatReply reply(model_, answer.request());
  AnswerPart whole;
  while (!answer.finished()) {
    ASSIGN_OR_RETURN(AnswerPart more, answer.Next());
    whole.Append(std::move(more));
  }
  return reply.Whole(whole, answer.report());
}

absl::Status Worker::DecodeStream(Answer& answer, HttpExchange& http) const {
  ChatReply reply(model_, answer.request());
  http.SetHeader("Cache-Control", "no-cache");
  http.BeginStream(200, "text/event-stream");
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

absl::Status Worker::Models(HttpExchange& http, const std::string& id) const {
  RETURN_IF_ERROR(gate_.Admit({http.Header("Authorization")}, Access::kRead).status());
  if (!id.empty() && id != model_.name) return NotFound("there is no model {:.128}", id);
  const std::string model = ModelBody(model_.name, created_, model_.config.context);
  http.Reply(200, kJsonType, id.empty() ? R"({"object":"list","data":[)" + model + "]}" : model);
  return absl::OkStatus();
}

StoreWatcher::Rest Worker::Erase(const v1::NoteEvent& erasure) {
  return [this, erasure, await_end = answers_.Cancel(erasure)] {
    await_end();
    engine_->Forget(&erasure);
  };
}

absl::Status Worker::Readiness() const {
  if (const MutexLock lock(mutex_); draining_) return Unavailable("the worker is stopping");
  return engine_->Readiness();
}

void Worker::RefreshMetrics() {
  metrics_.correctors.Set(correctors_.CountUp());
  metrics_.kv_bytes.Set(engine_->KvBytes());
  const MutexLock lock(mutex_);
  metrics_.running.Set(running_);
}

void Worker::Drain(absl::Duration grace) {
  const auto idle = [this]() REQUIRES(mutex_) { return running_ == 0; };
  const MutexLock lock(mutex_);
  draining_ = true;
  mutex_.Await(idle, grace);
  out_of_grace_ = true;
  mutex_.Await(idle);
}

}  // namespace memshift
