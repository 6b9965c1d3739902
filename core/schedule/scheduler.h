#pragma once

#include <list>
#include <map>
#include <thread>

#include "base/interrupt.h"
#include "base/mutex.h"
#include "core/model/forward.h"
#include "core/schedule/eviction.h"

namespace memshift {

// The last two run when the device is idle, and give way to a request between layers.
enum class Priority {
  kRequest,
  kBackground,  // Once it has waited a second, it takes its turn like a request.
  kIdle,
};

struct PassRequest {
  KvPool* pool = nullptr;
  std::vector<Sequence*> sequences;
  PassKind kind = PassKind::kComplete;
  Priority priority = Priority::kRequest;
  std::string tenant;
  // These two run on the caller's thread, so a slow client never holds up the device. An error
  // from either ends the request with it.
  std::function<absl::Status(int layer)> on_layer;
  Interrupt interrupt = Uninterrupted;
  // Other work for the back end, in place of a pass. It runs alone, on the scheduler's thread.
  std::function<absl::Status()> task;
};

// Decides who gets a pool's rows and the device's time. Threads may share one. The process's own
// work has an empty tenant.
//
// Rows. Tenants take turns, and one request is admitted at a time, so that small ones cannot
// starve a large one. Answers that need more rows come before all of them.
//
// Time. Its thread runs steps. A step is one forward pass over a ragged batch of up to the back
// end's `batch_rows` tokens, so a long prefill takes several. The next one goes to the tenant that
// has used the least time. Between the layers of a long step, a smaller one of such a tenant cuts
// in, and so do short steps, which batch all tenants' decodes.
class Scheduler {
 public:
  // What a request holds already when its turn has come, and how many rows it needs with those.
  struct Claim {
    Rows held;
    int count;
  };

  explicit Scheduler(const Model& model);
  // No call may be in progress.
  ~Scheduler();

  const Model& model() const { return model_; }

  // The rows that `claim` asks for, starting with those it holds. They are about `expected`.
  // RESOURCE_EXHAUSTED if the pool could never hold them.
  absl::StatusOr<Rows> Admit(Evictor& pool, const std::string& tenant, int expected,
                             const Interrupt& interrupt, const std::function<Claim()>& claim = {});

  // Adds to a running request's rows. If no request can end without more, one of the tenant that
  // holds most gives way with RESOURCE_EXHAUSTED.
  absl::Status Grow(Evictor& pool, const std::string& tenant, int count, const Interrupt& interrupt,
                    Rows& rows);

  // Returns once the device is done with the sequences, also after an error. The result is how
  // long the request waited for its first step.
  absl::StatusOr<absl::Duration> Run(const PassRequest& request);

 private:
  struct Tenant {
    absl::Time last_turn = absl::InfinitePast();
    absl::Duration used;  // of the device
  };
  struct RowWaiter {
    std::string tenant;
    std::vector<int32_t> held;
    bool is_running;
  };
  struct Job;
  using Step = std::vector<Job*>;

  // In admission.cc.
  absl::Status TakeTurn(const Evictor& pool, const std::string& tenant, int expected,
                        const Interrupt& interrupt);
  absl::Status AwaitRows(Evictor& pool, const RowWaiter& waiter, int count,
                         const Interrupt& interrupt, Rows& rows);
  Evictor::Demand DemandOf(const Evictor& pool, const std::string& tenant, int rows) const
      REQUIRES(mutex_);

  // In scheduler.cc.
  void Loop();
  bool IsShort(const Job& job) const;
  bool ForegroundWaits() const REQUIRES(mutex_);
  Step TakeStep(bool is_short, const Step* outer) REQUIRES(mutex_);
  void RunStep(const Step& step, int depth) REQUIRES(mutex_);
  void CutIn(const Step& outer, int depth) REQUIRES(mutex_);
  absl::Duration Charge(const Step& step) REQUIRES(mutex_);

  const Model& model_;
  const size_t step_rows_ = model_.backend().traits().batch_rows;
  const size_t short_rows_ = step_rows_ / 8;  // the budget of a short step
  // For a long step, one that cuts into it, and the short ones.
  ForwardPass passes_[3]{ForwardPass(model_), ForwardPass(model_), ForwardPass(model_)};

  mutable Mutex mutex_;
  std::map<std::string, Tenant> tenants_ GUARDED_BY(mutex_);

  bool turn_is_taken_ GUARDED_BY(mutex_) = false;
  std::list<std::string> want_turn_ GUARDED_BY(mutex_);  // each request's tenant, oldest first
  std::set<std::string> held_back_ GUARDED_BY(mutex_);   // tenants that would crowd the others
  std::list<const RowWaiter*> want_rows_ GUARDED_BY(mutex_);

  std::list<Job*> queue_ GUARDED_BY(mutex_);  // those that are in no step
  int64_t rows_done_ GUARDED_BY(mutex_) = 0;
  absl::Duration least_used_ GUARDED_BY(mutex_);  // by a tenant with work; it never falls
  absl::Time charged_until_ GUARDED_BY(mutex_);
  absl::Duration short_credit_ GUARDED_BY(mutex_);
  size_t expected_jobs_ GUARDED_BY(mutex_) = 0;
  absl::Time last_foreground_ GUARDED_BY(mutex_) = absl::InfinitePast();
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace memshift
