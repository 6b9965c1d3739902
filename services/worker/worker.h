#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "services/common/metrics.h"
#include "services/worker/answer.h"
#include "services/worker/options.h"

namespace memshift {

// Starts answers, and keeps count of them. Threads may share one.
class Worker {
 public:
  static absl::StatusOr<std::unique_ptr<Worker>> Create(const Runtime& runtime,
                                                        const WorkerOptions& options,
                                                        const std::string& corrector,
                                                        prometheus::Registry& metrics);

  const Runtime& runtime() const { return runtime_; }

  // Returns once the prompt is prefilled. The answer counts as running until it is destroyed.
  absl::StatusOr<std::shared_ptr<Answer>> Begin(ChatRequest request, const Interrupt& interrupt);

  absl::Status Readiness() const;
  void RefreshMetrics();
  void Drain(absl::Duration grace);

 private:
  Worker(const Runtime& runtime, const WorkerOptions& options, const std::string& corrector,
         prometheus::Registry& metrics, std::unique_ptr<KvPool> pool);

  void End(Answer* answer);

  const Runtime& runtime_;
  const absl::Duration timeout_;
  const std::string corrector_address_;
  const CorrectorClient corrector_;
  DecodePool pool_;
  std::unique_ptr<DeviceImports> imports_;

  prometheus::Counter& completion_tokens_;
  prometheus::Family<prometheus::Histogram>& prefill_seconds_;
  prometheus::Gauge& running_gauge_;
  prometheus::Gauge& kv_bytes_;

  mutable absl::Mutex mutex_;
  int running_ ABSL_GUARDED_BY(mutex_) = 0;
  bool draining_ ABSL_GUARDED_BY(mutex_) = false;
  std::atomic<bool> out_of_grace_ = false;
};

}  // namespace memshift
