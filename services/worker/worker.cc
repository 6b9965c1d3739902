#include "services/worker/worker.h"

#include <spdlog/spdlog.h>

#include "absl/strings/str_replace.h"
#include "absl/time/clock.h"
#include "services/common/http_errors.h"
#include "services/common/logging.h"
#include "services/worker/api/reply_parts.h"
#include "services/worker/api/responses.h"

namespace memshift {
namespace {

// A prompt's text may have this many bytes for each token of the context, which is four times the
// usual. A pruned session may be far longer than the context, and so the limit has a floor.
constexpr size_t kRoomyTokenBytes = 16;
constexpr size_t kLeastTextLimit = 6 << 20;

// A folder's path is no client's business. One in the hub's cache stands for its model's id.
std::string ServedName(const std::string& model) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (!fs::is_directory(model, error)) return model;
  fs::path folder = fs::absolute(model, error).lexically_normal();
  if (!folder.has_filename()) folder = folder.parent_path();
  const std::string repository = folder.parent_path().parent_path().filename();
  constexpr std::string_view kCached = "models--";
  if (!repository.starts_with(kCached)) return folder.filename();
  return absl::StrReplaceAll(repository.substr(kCached.size()), {{"--", "/"}});
}

}  // namespace

// A request that has a seat, and that a stop or an erasure waits for.
struct Worker::Running {
  ~Running() {
    for (const Answer& answer : answers) {
      const AnswerReport& report = answer.report();
      if (report.completion_tokens > 0) worker.activity_.Add(request.tenant, report);
      worker.metrics_.completion_tokens.Increment(report.completion_tokens);
      for (const v1::GuardStep& step : report.prompt.prefill.guard().steps()) {
        worker.metrics_.guard_steps.Add({{"reason", step.reason()}}).Increment();
      }
    }
    answers.clear();
    entry.reset();
    const MutexLock lock(worker.mutex_);
    --worker.running_;
  }

  Worker& worker;
  CallLimit::Seat seat;
  std::atomic<bool> erased = false;
  std::shared_ptr<void> entry;  // in answers_
  Interrupt interrupt;
  OrderedJson body;
  std::unique_ptr<Protocol> protocol;
  ChatRequest request;
  Protocol::Answers answers;
};

Worker::Worker(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
               Gate& gate, const WorkerOptions& options, prometheus::Registry& metrics)
    : model_(model),
      engine_(std::move(engine)),
      correctors_(correctors),
      gate_(gate),
      served_{options.served_name.empty() ? ServedName(model.name) : options.served_name,
              model.config.vocabulary,
              model.config.context,
              model.config.sampling,
              model.config.max_new_tokens,
              model.chat_template->format(),
              model.tokenizer.get()},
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

absl::Status Worker::Chat(HttpExchange& http, Api api) {
  const absl::Time start = absl::Now();
  absl::Status outcome;
  Span span("worker", "Chat");
  absl::Status unsent = RunStages(http, api, span, outcome);
  outcome.Update(unsent);
  span.SetStatus(outcome);
  LogRequest("Chat", outcome, absl::Now() - start);
  metrics_.requests.Add({{"code", absl::StatusCodeToString(outcome.code())}}).Increment();
  if (!outcome.ok() && HttpStatus(outcome) == 500) spdlog::error("chat: {}", Message(outcome));
  return unsent;
}

// A request, from top to bottom. A stream sends its own failure, and leaves it in `streamed`.
absl::Status Worker::RunStages(HttpExchange& http, Api api, Span& span, absl::Status& streamed) {
  ASSIGN_OR_RETURN(auto running, Enter(http, api));

  RETURN_IF_ERROR(BeginNextAnswer(*running));

  const bool streams = running->request.stream;
  absl::Status decoded = streams ? DecodeStream(*running, http) : Decode(*running, Uninterrupted);
  const TokenCounts tokens(running->answers);
  span.SetCount("gen_ai.usage.input_tokens", tokens.prompt);
  span.SetCount("gen_ai.usage.cache_read.input_tokens", tokens.cached);
  span.SetCount("gen_ai.usage.output_tokens", tokens.completion);
  if (streams) {
    streamed = decoded;
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(decoded);
  const std::string body = running->protocol->Whole(running->answers);
  running.reset();  // Its seat is free by the time that the client asks again.
  http.Reply(200, kJsonType, body);
  return absl::OkStatus();
}

// Anthropic's clients have a header of their own for the key.
absl::StatusOr<Caller> Worker::Admit(const HttpExchange& http) const {
  const std::string key = http.Header("X-Api-Key");
  const std::string authorization = http.Header("Authorization");
  return gate_.Admit({authorization.empty() ? "Bearer " + key : authorization}, Access::kRead);
}

// Admits a request, and reads it.
absl::StatusOr<std::unique_ptr<Worker::Running>> Worker::Enter(HttpExchange& http, Api api) {
  ASSIGN_OR_RETURN(const Caller caller, Admit(http));
  // Before the body, so that seats also bound the memory that bodies take.
  ASSIGN_OR_RETURN(CallLimit::Seat seat, capacity_.Take(caller.tenant));
  ASSIGN_OR_RETURN(const std::string text, http.ReadBody());
  ASSIGN_OR_RETURN(OrderedJson body,
                   ParseBody(text, std::max(kRoomyTokenBytes * served_.context, kLeastTextLimit)));
  {
    const MutexLock lock(mutex_);
    if (draining_) return Unavailable("the worker is stopping");
    ++running_;
  }
  std::unique_ptr<Running> running(new Running{*this, std::move(seat)});
  std::atomic<bool>& erased = running->erased;
  running->body = std::move(body);
  running->protocol = ProtocolOf(api, caller.tenant);
  // Before the rest is read, or an erasure could miss what that fetches from the store.
  running->entry = answers_.Enter(caller.tenant, running->protocol->UserOf(running->body),
                                  [&erased] { erased = true; });
  running->interrupt = [this, &erased, &http, end = absl::Now() + timeout_] {
    if (erased) return Aborted("an erasure has ended the request");
    if (out_of_grace_) return Unavailable("the worker is stopping");
    if (absl::Now() >= end)
      return DeadlineExceeded("the request took over {}", absl::FormatDuration(timeout_));
    return http.HungUp() ? Cancelled("the client has gone") : absl::OkStatus();
  };
  ASSIGN_OR_RETURN(running->request, running->protocol->Read(running->body));
  running->request.tenant = caller.tenant;
  return running;
}

std::unique_ptr<Protocol> Worker::ProtocolOf(Api api, const std::string& tenant) const {
  switch (api) {
    case Api::kCompletions:
      return MakeCompletions(served_);
    case Api::kResponses:
      return MakeResponses(served_, {correctors_, tenant});
    case Api::kAnthropicMessages:
      return MakeAnthropicMessages(served_);
    default:
      return MakeChatCompletions(served_);
  }
}

// Returns once the engine has the prompt's KV.
absl::Status Worker::BeginNextAnswer(Running& running) {
  const absl::Time start = absl::Now();
  running.request.Select(running.answers.size());
  Answer& answer = running.answers.emplace_back(model_, running.request, running.interrupt);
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

// One answer after another. Later choices find their prompt in the prefix cache.
absl::Status Worker::Decode(Running& running, absl::FunctionRef<absl::Status()> after_step) {
  const Span span("worker", "decode");
  while (true) {
    while (!running.answers.back().finished()) {
      RETURN_IF_ERROR(running.answers.back().Next());
      RETURN_IF_ERROR(after_step());
    }
    if (running.answers.size() == running.request.answers()) return absl::OkStatus();
    RETURN_IF_ERROR(BeginNextAnswer(running));
  }
}

absl::Status Worker::DecodeStream(Running& running, HttpExchange& http) {
  Protocol& protocol = *running.protocol;
  http.SetHeader("Cache-Control", "no-cache");
  http.BeginStream(200, "text/event-stream");
  absl::Status status =
      Decode(running, [&] { return http.Write(protocol.Advance(running.answers)); });
  status.Update(http.Write(status.ok() ? protocol.End(running.answers) : protocol.Failure(status)));
  return status;
}

absl::Status Worker::CountTokens(HttpExchange& http, Api api) {
  ASSIGN_OR_RETURN(const auto running, Enter(http, api));
  v1::PlanRequest request;
  *request.mutable_prompt() = running->request.prefill.prompt();
  request.mutable_session()->set_kv_budget(1);  // A prompt past the context is counted too.
  ASSIGN_OR_RETURN(const auto plan, engine_->Plan({running->request.tenant}, request));
  OrderedJson count{{"input_tokens", plan.token_ids_size()}};
  if (api == Api::kResponses) count["object"] = "response.input_tokens";
  http.Reply(200, kJsonType, DumpInOrder(count));
  return absl::OkStatus();
}

absl::Status Worker::GetResponse(HttpExchange& http, const std::string& id) const {
  ASSIGN_OR_RETURN(const Caller caller, Admit(http));
  ASSIGN_OR_RETURN(const auto stored, ResponseStore(correctors_, caller.tenant).Get(id));
  http.Reply(200, kJsonType, stored.body());
  return absl::OkStatus();
}

absl::Status Worker::DeleteResponse(HttpExchange& http, const std::string& id) const {
  ASSIGN_OR_RETURN(const Caller caller, Admit(http));
  RETURN_IF_ERROR(ResponseStore(correctors_, caller.tenant).Delete(id));
  http.Reply(200, kJsonType, DumpInOrder({{"id", id}, {"object", "response"}, {"deleted", true}}));
  return absl::OkStatus();
}

// With the fields of both OpenAI's and Anthropic's clients.
absl::Status Worker::Models(HttpExchange& http, const std::string& id) const {
  RETURN_IF_ERROR(Admit(http).status());
  const std::string& name = served_.name;
  if (!id.empty() && id != name) return NotFound("there is no model {:.128}", id);
  const OrderedJson model{
      {"id", name},
      {"object", "model"},
      {"created", absl::ToUnixSeconds(created_)},
      {"owned_by", "memshift"},
      {"max_model_len", served_.context},
      {"type", "model"},
      {"display_name", name},
      {"created_at", absl::FormatTime(absl::RFC3339_sec, created_, absl::UTCTimeZone())}};
  const OrderedJson list{
      {"object", "list"}, {"data", OrderedJson::array({model})}, {"has_more", false}};
  http.Reply(200, kJsonType, DumpInOrder(id.empty() ? list : model));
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
