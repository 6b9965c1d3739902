#pragma once

#include <deque>
#include <thread>

#include "absl/random/random.h"
#include "core/reuse/prefill.h"
#include "services/corrector/metrics.h"

namespace memshift {

// Computes a sample of the repaired requests again in full while no request runs, and exports how
// far their first token's distribution was from that. Threads may share one.
class ShadowAudit {
 public:
  // `rate` is the share of repaired requests to sample.
  ShadowAudit(Batcher& batcher, KvMemory& memory, CorrectorMetrics& metrics, double rate);
  ~ShadowAudit();

  // Bracket each live request. An audit in progress gives up its rows, and starts again later.
  void BeginRequest();
  void EndRequest();

  // Keeps the prompt if it was repaired, is drawn, and finds room in the queue.
  void Offer(const Prompt& prompt, const PrefillOptions& options, const PrefillResult& result);

  // Forgets the waiting prompts that hold a withdrawn note.
  void DropWithdrawn();
  // Forgets them all, the one in progress included.
  void Clear();

 private:
  struct Sample {
    Prompt prompt;
    std::string method;
    KvMemory::Version read_at;
    std::vector<float> logits;
  };

  void Loop();
  bool IsWithdrawn(const Sample& sample);

  Batcher& batcher_;
  KvMemory& memory_;
  CorrectorMetrics& metrics_;
  const double rate_;

  absl::Mutex mutex_;
  absl::BitGen random_ ABSL_GUARDED_BY(mutex_);
  std::deque<Sample> waiting_ ABSL_GUARDED_BY(mutex_);
  int requests_ ABSL_GUARDED_BY(mutex_) = 0;
  bool auditing_ ABSL_GUARDED_BY(mutex_) = false;
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace memshift
