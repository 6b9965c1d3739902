#include "services/worker/worker.h"

#include "absl/time/clock.h"
#include "base/status.h"

namespace memshift {

Worker::Worker(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
               const WorkerOptions& options, prometheus::Registry& metrics)
    : model_(model),
      engine_(std::move(engine)),
      abilities_{model.config.vocabulary, options.engine.is_outside(), model.config.context,
                 model.config.sampling, model.config.max_new_tokens},
      timeout_(absl::Seconds(options.request_timeout)),
      capacity_(options.max_requests, "chats at once"),
      correctors_(correctors),
      completion_tokens_(
          Counters(metrics, "worker_completion_tokens_total", "Tokens drawn").Add({})),
      transfers_(Counters(metrics, "worker_transfers_total", "Prompts, by how their KV came")),
      prefill_seconds_(Histograms(metrics, "worker_prefill_seconds", "Time to the first token")),
      fallbacks_(
          Counters(metrics, "worker_fallbacks_total", "Prompts that met a fault, by reason")),
      guard_steps_(
          Counters(metrics, "worker_guard_steps_total", "Times the guard stepped in, by reason")),
      correctors_up_(Gauges(metrics, "worker_correctors", "Correctors that are up").Add({})),
      running_gauge_(Gauges(metrics, "worker_running_requests", "Requests in progress").Add({})),
      kv_bytes_(Gauges(metrics, "worker_kv_bytes", "KV that requests hold").Add({})),
      watcher_(correctors, {.on_event = std::bind_front(&Worker::Erase, this),
                            .on_reset =
                                [this] {
                                  engine_->Forget([](const auto&, const auto&) { return true; });
                                  return StoreWatcher::Rest();
                                },
                            .only_erasures = true}) {}

StoreWatcher::Rest Worker::Erase(const v1::NoteEvent& erasure) {
  return [this, erasure, await_end = answers_.Cancel(erasure)] {
    await_end();
    engine_->Forget([&](const std::string& tenant, const std::string& user) {
      return Concerns(erasure, tenant, user) || (tenant == erasure.tenant() && user.empty());
    });
  };
}

absl::StatusOr<std::shared_ptr<Answer>> Worker::Begin(ChatRequest request, Capacity::Seat seat,
                                                      const Interrupt& interrupt) {
  {
    const absl::MutexLock lock(&mutex_);
    if (draining_) return Unavailable("the worker is stopping");
    ++running_;
  }
  const absl::Time start = absl::Now();
  const auto erased = std::make_shared<std::atomic<bool>>();
  auto entry =
      answers_.Enter(request.tenant, request.prefill.prompt().user(), [erased] { *erased = true; });
  const auto check = [this, start, interrupt, erased] {
    if (*erased) return Aborted("an erasure has ended the request");
    if (out_of_grace_) return Unavailable("the worker is stopping");
    if (absl::Now() - start < timeout_) return interrupt();
    return DeadlineExceeded("the request took over {}", absl::FormatDuration(timeout_));
  };
  std::shared_ptr<Answer> answer(
      new Answer(model_, std::move(request), check),
      [this, seat = std::move(seat), entry = std::move(entry)](Answer* ended) mutable {
        seat.reset();
        End(ended, std::move(entry));
      });
  const absl::Status begun = answer->Begin(*engine_);
  if (absl::IsUnauthenticated(begun) || absl::IsPermissionDenied(begun)) {
    return Internal("a service refuses another's credentials: {}", Message(begun));
  }
  if (absl::IsResourceExhausted(begun)) return WithRetryHint(begun, absl::Seconds(1));
  RETURN_IF_ERROR(begun);
  transfers_.Add({{"transfer", answer->report().prompt.transfer}}).Increment();
  if (const v1::PrefillReport& report = answer->report().prompt.prefill; report.has_fallback()) {
    fallbacks_.Add({{"reason", report.fallback().reason()}}).Increment();
  }
  ObserveSeconds(prefill_seconds_, {}, absl::Now() - start);
  return answer;
}

void Worker::End(Answer* answer, std::shared_ptr<void> entry) {
  completion_tokens_.Increment(answer->report().completion_tokens);
  for (const v1::GuardStep& step : answer->report().prompt.prefill.guard().steps()) {
    guard_steps_.Add({{"reason", step.reason()}}).Increment();
  }
  delete answer;
  entry.reset();
  const absl::MutexLock lock(&mutex_);
  --running_;
}

absl::Status Worker::Readiness() const {
  if (const absl::MutexLock lock(&mutex_); draining_) return Unavailable("the worker is stopping");
  return engine_->Readiness();
}

void Worker::RefreshMetrics() {
  correctors_up_.Set(correctors_.CountUp());
  kv_bytes_.Set(engine_->KvBytes());
  const absl::MutexLock lock(&mutex_);
  running_gauge_.Set(running_);
}

void Worker::Drain(absl::Duration grace) {
  const auto idle = [this] { return running_ == 0; };
  const absl::MutexLock lock(&mutex_);
  draining_ = true;
  mutex_.AwaitWithTimeout(absl::Condition(&idle), grace);
  out_of_grace_ = true;
  mutex_.Await(absl::Condition(&idle));
}

}  // namespace memshift
