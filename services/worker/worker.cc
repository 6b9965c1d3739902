#include "services/worker/worker.h"

#include "absl/time/clock.h"

namespace memshift {
namespace {

// A worker does not hear when a session is deleted, and sending its rows again is cheap.
constexpr absl::Duration kLongestHold = absl::Minutes(5);

}  // namespace

absl::StatusOr<std::unique_ptr<Worker>> Worker::Create(const Runtime& runtime,
                                                       const WorkerOptions& options,
                                                       const std::string& corrector,
                                                       prometheus::Registry& metrics) {
  ASSIGN_OR_RETURN(auto pool, KvPool::Create(*runtime.backend, runtime.model->config().kv(),
                                             runtime.PoolRows(options.kv_pool)));
  return std::unique_ptr<Worker>(new Worker(runtime, options, corrector, metrics, std::move(pool)));
}

Worker::Worker(const Runtime& runtime, const WorkerOptions& options, const std::string& corrector,
               prometheus::Registry& metrics, std::unique_ptr<KvPool> pool)
    : runtime_(runtime),
      timeout_(absl::Seconds(options.request_timeout)),
      corrector_address_(corrector),
      corrector_(corrector, {.timeout = timeout_, .shared_memory = options.transfer != "inline"}),
      pool_(std::move(pool), std::min(options.session_ttl, kLongestHold)),
      imports_(options.transfer == "auto" && runtime.backend->traits().has_own_memory
                   ? std::make_unique<DeviceImports>(runtime.backend->device(0))
                   : nullptr),
      completion_tokens_(
          Counters(metrics, "worker_completion_tokens_total", "Tokens drawn").Add({})),
      prefill_seconds_(Histograms(metrics, "worker_prefill_seconds", "Time to the first token")),
      running_gauge_(Gauges(metrics, "worker_running_requests", "Requests in progress").Add({})),
      kv_bytes_(Gauges(metrics, "worker_kv_bytes", "KV that requests hold").Add({})) {}

absl::StatusOr<std::shared_ptr<Answer>> Worker::Begin(ChatRequest request,
                                                      const Interrupt& interrupt) {
  {
    const absl::MutexLock lock(&mutex_);
    if (draining_) return Unavailable("the worker is stopping");
    ++running_;
  }
  const absl::Time start = absl::Now();
  const auto check = [this, start, interrupt] {
    if (out_of_grace_) return Unavailable("the worker is stopping");
    if (absl::Now() - start < timeout_) return interrupt();
    return DeadlineExceeded("the request took over {}", absl::FormatDuration(timeout_));
  };
  std::shared_ptr<Answer> answer(new Answer(runtime_, pool_, std::move(request), check),
                                 std::bind_front(&Worker::End, this));
  RETURN_IF_ERROR(answer->Prefill(corrector_, imports_.get()));
  ObserveSeconds(prefill_seconds_, {}, absl::Now() - start);
  return answer;
}

void Worker::End(Answer* answer) {
  completion_tokens_.Increment(answer->report().completion_tokens);
  delete answer;
  const absl::MutexLock lock(&mutex_);
  --running_;
}

absl::Status Worker::Readiness() const {
  if (const absl::MutexLock lock(&mutex_); draining_) return Unavailable("the worker is stopping");
  if (corrector_.Connected(absl::Milliseconds(250))) return absl::OkStatus();
  return Unavailable("cannot reach the corrector at {}", corrector_address_);
}

void Worker::RefreshMetrics() {
  const RowAllocator& rows = pool_.kv().rows();
  kv_bytes_.Set(pool_.kv().shape().token_bytes() * (rows.capacity() - rows.available()));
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
