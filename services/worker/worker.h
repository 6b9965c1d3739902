#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "absl/synchronization/mutex.h"
#include "services/common/metrics.h"
#include "services/common/overload.h"
#include "services/common/running_work.h"
#include "services/common/store_watcher.h"
#include "services/worker/answer.h"
#include "services/worker/options.h"

namespace memshift {

// Starts answers, and keeps count of them. Threads may share one.
class Worker {
 public:
  Worker(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
         const WorkerOptions& options, prometheus::Registry& metrics);

  const ModelText& model() const { return model_; }
  const ChatAbilities& abilities() const { return abilities_; }

  absl::StatusOr<Capacity::Seat> TakeSeat(const std::string& tenant) {
    return capacity_.Take(tenant);
  }
  // Returns once the prompt is prefilled. The answer counts as running until it is destroyed.
  absl::StatusOr<std::shared_ptr<Answer>> Begin(ChatRequest request, Capacity::Seat seat,
                                                const Interrupt& interrupt);

  absl::Status Readiness() const;
  void RefreshMetrics();
  void Drain(absl::Duration grace);

 private:
  void End(Answer* answer, std::shared_ptr<void> entry);
  StoreWatcher::Rest Erase(const v1::NoteEvent& erasure);

  const ModelText& model_;
  const std::unique_ptr<Engine> engine_;
  const ChatAbilities abilities_;
  const absl::Duration timeout_;
  Capacity capacity_;
  const Peers& correctors_;

  prometheus::Counter& completion_tokens_;
  prometheus::Family<prometheus::Counter>& transfers_;
  prometheus::Family<prometheus::Histogram>& prefill_seconds_;
  prometheus::Family<prometheus::Counter>& fallbacks_;
  prometheus::Family<prometheus::Counter>& guard_steps_;
  prometheus::Gauge& correctors_up_;
  prometheus::Gauge& running_gauge_;
  prometheus::Gauge& kv_bytes_;

  mutable absl::Mutex mutex_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> out_of_grace_ = false;
  RunningWork answers_;
  StoreWatcher watcher_;
};

}  // namespace memshift
