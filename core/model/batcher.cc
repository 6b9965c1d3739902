#include "core/model/batcher.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"

namespace memshift {
namespace {

constexpr absl::Duration kBackgroundPatience = absl::Seconds(1);
// Longer than the gap between two decode steps, so that background work does not slip in there.
constexpr absl::Duration kIdleGap = absl::Milliseconds(20);
// Streams that decoded together come back within this time, and then stay in one batch.
constexpr absl::Duration kRegroupTime = absl::Microseconds(500);
// Between layers, a stream has this long to come back for its next token.
constexpr absl::Duration kStreamGap = absl::Milliseconds(3);
// Short passes may add this share to the time of a long one, and always get one turn a layer.
constexpr double kShortShare = 0.5;

}  // namespace

struct Batcher::Job {
  const PassRequest& request;
  const absl::Time queued = absl::Now();
  // Guarded by the batcher's mutex.
  absl::Time started;
  int ready_layers = 0;
  bool running = false;
  bool abandoned = false;
  bool done = false;
  absl::Status status;

  size_t Rows() const {
    size_t rows = 0;
    for (const Sequence* sequence : request.sequences) rows += sequence->computed.size();
    return rows;
  }

  bool Yields(absl::Time now) const {
    return request.priority == Priority::kIdle ||
           (request.priority == Priority::kBackground && now - queued < kBackgroundPatience);
  }
};

Batcher::Batcher(const Model& model)
    : model_(model), pass_(model), short_pass_(model), thread_([this] { Loop(); }) {}

Batcher::~Batcher() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
  }
  thread_.join();
}

absl::StatusOr<absl::Duration> Batcher::Run(const PassRequest& request) {
  Job job{request};
  int reported = 0;
  const auto news = [&] { return job.done || (request.on_layer && job.ready_layers > reported); };
  const absl::MutexLock lock(&mutex_);
  queue_.push_back(&job);
  absl::Status status;
  for (bool done = false; status.ok() && !done;) {
    mutex_.AwaitWithTimeout(absl::Condition(&news), kInterruptPeriod);
    done = job.done;
    const int ready = request.on_layer ? job.ready_layers : 0;
    status = job.status;
    mutex_.Unlock();
    status.Update(request.interrupt());
    while (status.ok() && reported < ready) status = request.on_layer(reported++);
    mutex_.Lock();
  }
  job.abandoned = true;
  const auto released = [&] { return !job.running; };
  mutex_.Await(absl::Condition(&released));
  queue_.remove(&job);
  RETURN_IF_ERROR(status);
  for (const Sequence* sequence : request.sequences) {
    // A NaN anywhere in the pass reaches all logits of the last row.
    if (!sequence->logits.empty() && std::isnan(sequence->logits.back())) {
      return Internal("the model's output is not a number");
    }
  }
  return job.started - job.queued;
}

void Batcher::Loop() {
  const absl::MutexLock lock(&mutex_);
  const auto work = [this] { return stopping_ || !queue_.empty(); };
  const auto regrouped = [this] { return queue_.size() >= expected_jobs_; };
  const auto urgent = [this] { return ForegroundWaits(); };
  while (true) {
    mutex_.Await(absl::Condition(&work));
    if (stopping_) return;
    mutex_.AwaitWithDeadline(absl::Condition(&regrouped), last_foreground_ + kRegroupTime);
    mutex_.AwaitWithDeadline(absl::Condition(&urgent), last_foreground_ + kIdleGap);
    if (const std::vector<Job*> batch = TakeBatch(false); !batch.empty()) RunBatch(batch, pass_);
  }
}

void Batcher::RunShortJobs(absl::Duration allowance) {
  const absl::Time end = absl::Now() + allowance;
  for (std::vector<Job*> batch; !(batch = TakeBatch(true)).empty();) {
    RunBatch(batch, short_pass_);
    if (absl::Now() >= end) return;
    const auto regrouped = [this] { return queue_.size() >= expected_jobs_; };
    mutex_.AwaitWithTimeout(absl::Condition(&regrouped), kStreamGap);
  }
}

bool Batcher::IsShort(const Job& job) const {
  return !job.request.task && job.request.priority == Priority::kRequest &&
         job.Rows() <= short_rows_;
}

bool Batcher::ForegroundWaits() const {
  return std::ranges::any_of(
      queue_, [](const Job* job) { return job->request.priority == Priority::kRequest; });
}

// The oldest job that need not yield, and those that can share its pass.
std::vector<Batcher::Job*> Batcher::TakeBatch(bool only_short) {
  const absl::Time now = absl::Now();
  const bool busy = ForegroundWaits();
  std::vector<Job*> batch;
  const size_t most = only_short ? short_rows_ : model_.backend().traits().batch_rows;
  size_t rows = 0;
  for (Job* job : queue_) {
    if (job->abandoned || (busy && job->Yields(now)) || (only_short && !IsShort(*job))) continue;
    const size_t more = job->Rows();
    if (!batch.empty()) {
      const PassRequest& lead = batch[0]->request;
      if (job->request.task || lead.task || job->request.pool != lead.pool ||
          job->request.kind != lead.kind || job->request.priority != lead.priority ||
          rows + more > most) {
        continue;
      }
    }
    rows += more;
    job->running = true;
    job->started = now;
    batch.push_back(job);
  }
  queue_.remove_if([](const Job* job) { return job->running || job->abandoned; });
  return batch;
}

void Batcher::RunBatch(const std::vector<Job*>& batch, ForwardPass& pass) {
  const Job& lead = *batch[0];
  std::vector<Sequence*> sequences;
  size_t rows = 0;
  for (const Job* job : batch) {
    rows += job->Rows();
    sequences.insert(sequences.end(), job->request.sequences.begin(), job->request.sequences.end());
  }
  bool yielded = false;
  PassOptions options{.kind = lead.request.kind,
                      .on_layer =
                          [&](int layer) {
                            const absl::MutexLock lock(&mutex_);
                            for (Job* job : batch) job->ready_layers = layer + 1;
                          },
                      .abandon =
                          [&] {
                            const absl::MutexLock lock(&mutex_);
                            yielded = lead.Yields(lead.started) && ForegroundWaits();
                            return yielded || std::ranges::all_of(batch, &Job::abandoned);
                          }};
  if (rows > short_rows_ && !lead.Yields(lead.started)) {
    options.between_layers = [this, resumed = absl::Now()]() mutable {
      const absl::MutexLock lock(&mutex_);
      RunShortJobs((absl::Now() - resumed) * kShortShare);
      resumed = absl::Now();
    };
  }
  mutex_.Unlock();
  const absl::Status status =
      lead.request.task ? lead.request.task() : pass.Run(*lead.request.pool, sequences, options);
  mutex_.Lock();
  if (lead.request.priority == Priority::kRequest) {
    last_foreground_ = absl::Now();
    expected_jobs_ = batch.size() + queue_.size();
  }
  for (Job* job : batch) {
    job->running = false;
    if (yielded) {
      queue_.push_back(job);
    } else {
      job->status = status;
      job->done = true;
    }
  }
}

}  // namespace memshift
