#include "core/schedule/scheduler.h"

#include <algorithm>
#include <cmath>

#include "absl/time/clock.h"
#include "core/schedule/slice.h"

namespace memshift {
namespace {

constexpr absl::Duration kBackgroundPatience = absl::Seconds(1);
// Longer than the gap between two decode steps, so that background work does not slip in there.
constexpr absl::Duration kIdleGap = absl::Milliseconds(20);
// Streams that decoded together come back within this time, and then stay in one batch.
constexpr absl::Duration kRegroupTime = absl::Microseconds(500);
// Between layers, a stream has this long to come back for its next token.
constexpr absl::Duration kStreamGap = absl::Milliseconds(3);
// Short steps may add this share to the time of a long one.
constexpr double kShortShare = 0.5;
// A tenant that has been quiet is owed this much time, and no more.
constexpr absl::Duration kMostCredit = absl::Seconds(1);
constexpr int kShortDepth = 2;

}  // namespace

// The scheduler's mutex guards it, but for the sequences while it is running.
struct Scheduler::Job {
  bool Yields(absl::Time now) const {
    return request.priority == Priority::kIdle ||
           (request.priority == Priority::kBackground && now - queued < kBackgroundPatience);
  }
  bool is_sliced() const { return step_rows < rows; }
  bool is_in_last_step() const { return done_rows + step_rows == rows; }

  void PlanStep(size_t budget) {
    const bool may_slice = request.sequences.size() == 1 && request.kind == PassKind::kComplete;
    step_rows = (may_slice ? SliceEnd(*request.sequences[0], done_rows, budget) : rows) - done_rows;
  }

  const PassRequest& request;
  Tenant& tenant;
  const absl::Time queued = absl::Now();
  absl::Time started = absl::InfiniteFuture();
  size_t rows = 0;
  size_t done_rows = 0;
  size_t step_rows = 0;  // of its next step, or the one it is in
  int64_t due = 0;       // Within a tenant the earliest goes first, so small jobs pass large ones.
  Sequence slice;
  int ready_layers = 0;
  bool running = false;
  bool abandoned = false;
  bool done = false;
  absl::Status status;
};

Scheduler::Scheduler(const Model& model) : model_(model), thread_([this] { Loop(); }) {}

Scheduler::~Scheduler() {
  mutex_.Lock();
  stopping_ = true;
  mutex_.Unlock();
  thread_.join();
}

absl::StatusOr<absl::Duration> Scheduler::Run(const PassRequest& request) {
  const MutexLock lock(mutex_);
  Job job{request, tenants_[request.tenant]};
  job.tenant.used = std::max(job.tenant.used, least_used_ - kMostCredit);
  for (const Sequence* sequence : request.sequences) job.rows += sequence->computed.size();
  job.due = rows_done_ + job.rows;
  job.PlanStep(step_rows_);
  queue_.push_back(&job);

  int reported = 0;
  const auto has_news = [&] {
    return job.done || (request.on_layer && job.ready_layers > reported);
  };
  absl::Status status;
  for (bool done = false; status.ok() && !done;) {
    mutex_.Await(has_news, kInterruptPeriod);
    done = job.done;
    status = job.status;
    const int ready = request.on_layer ? job.ready_layers : 0;
    Unlocked(mutex_, [&] {
      status.Update(request.interrupt());
      while (status.ok() && reported < ready) status = request.on_layer(reported++);
    });
  }
  job.abandoned = true;
  mutex_.Await([&] { return !job.running; });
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

void Scheduler::Loop() {
  const MutexLock lock(mutex_);
  while (true) {
    mutex_.Await([this]() REQUIRES(mutex_) { return stopping_ || !queue_.empty(); });
    if (stopping_) return;
    mutex_.Await([this]() REQUIRES(mutex_) { return queue_.size() >= expected_jobs_; },
                 last_foreground_ + kRegroupTime - absl::Now());
    mutex_.Await([this]() REQUIRES(mutex_) { return ForegroundWaits(); },
                 last_foreground_ + kIdleGap - absl::Now());
    charged_until_ = absl::Now();
    // A long step goes first, since short ones get their share between its layers.
    if (const Step step = TakeStep(/*is_short=*/false, nullptr); !step.empty()) {
      RunStep(step, 0);
    } else if (const Step decodes = TakeStep(/*is_short=*/true, nullptr); !decodes.empty()) {
      RunStep(decodes, kShortDepth);
      short_credit_ = absl::ZeroDuration();
    }
  }
}

bool Scheduler::IsShort(const Job& job) const {
  return job.request.priority == Priority::kRequest && job.rows <= short_rows_;
}

bool Scheduler::ForegroundWaits() const {
  return std::ranges::any_of(
      queue_, [](const Job* job) { return job->request.priority == Priority::kRequest; });
}

// The most deserving job of that length, and those that can share its pass. With `outer`, a long
// one must be able to cut into that step.
Scheduler::Step Scheduler::TakeStep(bool is_short, const Step* outer) {
  const absl::Time now = absl::Now();
  const bool is_busy = outer != nullptr || ForegroundWaits();
  size_t budget = is_short ? short_rows_ : step_rows_;
  if (outer != nullptr && !is_short) {
    budget = 0;
    for (const Job* job : *outer) budget += job->step_rows;
  }
  const auto may_lead = [&](const Job& job) {
    if (IsShort(job) != is_short) return false;
    return is_short || outer == nullptr ||
           (job.tenant.used < outer->front()->tenant.used && job.step_rows <= budget);
  };
  // A long step is one tenant's, or a small prefill would last as long as another's large one.
  const auto may_join = [&](const Job& job, const Job& lead) {
    const PassRequest& own = job.request;
    return !own.task && !lead.request.task && own.pool == lead.request.pool &&
           own.kind == lead.request.kind && own.priority == lead.request.priority &&
           (is_short ? IsShort(job) : &job.tenant == &lead.tenant && !own.sequences[0]->decodes);
  };

  queue_.sort([](const Job* a, const Job* b) {
    return std::pair(a->tenant.used, a->due) < std::pair(b->tenant.used, b->due);
  });
  Step step;
  size_t rows = 0;
  for (Job* job : queue_) {
    if (job->abandoned || (is_busy && job->Yields(now))) continue;
    if (step.empty() ? !may_lead(*job)
                     : !may_join(*job, *step[0]) || rows + job->step_rows > budget)
      continue;
    rows += job->step_rows;
    job->running = true;
    job->started = std::min(job->started, now);
    step.push_back(job);
  }
  queue_.remove_if([](const Job* job) { return job->running || job->abandoned; });
  return step;
}

void Scheduler::RunStep(const Step& step, int depth) {
  const PassRequest& lead = step[0]->request;
  // A step that yields runs again, which a state that is updated in place cannot.
  const bool yields = step[0]->Yields(absl::Now()) && !model_.config().is_hybrid();
  std::vector<Sequence*> sequences;
  for (Job* job : step) {
    const std::vector<Sequence*>& own = job->request.sequences;
    if (job->is_sliced()) {
      job->slice = Slice(*own[0], job->done_rows, job->done_rows + job->step_rows);
      sequences.push_back(&job->slice);
    } else {
      sequences.insert(sequences.end(), own.begin(), own.end());
    }
  }
  bool yielded = false;
  PassOptions options{.kind = lead.kind};
  options.on_layer = [&](int layer) {
    const MutexLock lock(mutex_);
    for (Job* job : step) job->ready_layers = job->is_in_last_step() ? layer + 1 : 0;
  };
  options.abandon = [&] {
    const MutexLock lock(mutex_);
    yielded = yields && ForegroundWaits();
    return yielded || std::ranges::all_of(step, &Job::abandoned);
  };
  if (depth < kShortDepth && !yields) {
    options.between_layers = [&] {
      const MutexLock lock(mutex_);
      CutIn(step, depth);
    };
  }
  const absl::Status status = Unlocked(mutex_, [&] {
    return lead.task ? lead.task() : passes_[depth].Run(*lead.pool, sequences, options);
  });
  Charge(step);

  if (lead.priority == Priority::kRequest) {
    last_foreground_ = absl::Now();
    expected_jobs_ = step.size() + queue_.size();
  }
  for (Job* job : step) {
    job->running = false;
    if (!yielded) {
      job->status = status;
      job->done = !status.ok() || job->is_in_last_step();
      job->done_rows += job->step_rows;
      if (job->is_sliced()) job->request.sequences[0]->paged_reads += job->slice.paged_reads;
      rows_done_ += job->step_rows;
    }
    if (!job->done) {
      job->PlanStep(step_rows_);
      queue_.push_back(job);
    } else if (job->is_sliced()) {
      job->request.sequences[0]->logits = std::move(job->slice.logits);
      job->request.sequences[0]->watched = std::move(job->slice.watched);
    }
  }
}

void Scheduler::CutIn(const Step& outer, int depth) {
  const absl::Duration share = Charge(outer) * kShortShare;
  short_credit_ = std::min(short_credit_ + share, share);
  for (Step step;
       short_credit_ > absl::ZeroDuration() && !(step = TakeStep(true, &outer)).empty();) {
    const absl::Time start = absl::Now();
    RunStep(step, kShortDepth);
    if (absl::Now() - start < short_credit_)
      mutex_.Await([this]() REQUIRES(mutex_) { return queue_.size() >= expected_jobs_; },
                   kStreamGap);
    short_credit_ -= absl::Now() - start;
  }
  for (Step step; depth == 0 && !(step = TakeStep(false, &outer)).empty();) RunStep(step, 1);
}

// Deals the time since the last charge out to the step's tenants, and returns it.
absl::Duration Scheduler::Charge(const Step& step) {
  const absl::Time now = absl::Now();
  const absl::Duration time = now - std::exchange(charged_until_, now);
  size_t rows = 0;
  for (const Job* job : step) rows += job->step_rows + 1;
  absl::Duration least = absl::InfiniteDuration();
  for (Job* job : step)
    least = std::min(least, job->tenant.used += time * (job->step_rows + 1) / rows);
  for (const Job* job : queue_) {
    if (job->request.priority == Priority::kRequest) least = std::min(least, job->tenant.used);
  }
  least_used_ = std::max(least_used_, least);
  return time;
}

}  // namespace memshift
