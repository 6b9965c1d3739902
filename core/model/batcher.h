#pragma once

#include <functional>
#include <list>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "base/interrupt.h"
#include "core/model/forward.h"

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
  // These two run on the caller's thread, so a slow client never holds up the device. An error
  // from either ends the request with it.
  std::function<absl::Status(int layer)> on_layer;
  Interrupt interrupt = Uninterrupted;
  // Other work for the back end, in place of a pass. It runs alone, on the batcher's thread.
  std::function<absl::Status()> task;
};

// Owns the thread that drives a model, and joins the requests of other threads into ragged batches.
// Short passes, such as decode steps, also run between the layers of a long one.
class Batcher {
 public:
  explicit Batcher(const Model& model);
  // No Run may be in progress.
  ~Batcher();

  const Model& model() const { return model_; }

  // Returns once the device is done with the sequences, also after an error. The result is how
  // long the request waited for its turn.
  absl::StatusOr<absl::Duration> Run(const PassRequest& request);

 private:
  struct Job;

  void Loop();
  std::vector<Job*> TakeBatch(bool only_short) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunBatch(const std::vector<Job*>& batch, ForwardPass& pass)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void RunShortJobs(absl::Duration allowance) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  bool IsShort(const Job& job) const;
  bool ForegroundWaits() const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  const Model& model_;
  ForwardPass pass_;
  ForwardPass short_pass_;
  // A pass of more rows than this is long.
  const size_t short_rows_ = model_.backend().traits().batch_rows / 8;
  absl::Mutex mutex_;
  std::list<Job*> queue_ ABSL_GUARDED_BY(mutex_);
  size_t expected_jobs_ ABSL_GUARDED_BY(mutex_) = 0;
  absl::Time last_foreground_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace memshift
