#pragma once

#include <deque>
#include <thread>

#include "absl/random/random.h"
#include "base/mutex.h"
#include "core/reuse/prefill.h"
#include "services/corrector/audit/owner_settings.h"
#include "services/corrector/chunks/chunk_provider.h"
#include "services/corrector/prompt/prompt_builder.h"

namespace memshift {

// While no request runs, answers a sample of the repaired prompts twice at temperature 0: as they
// were served, and from a full prefill. It exports whether the values in the answers differ, and
// moves an owner for whom they often do to a safer setting. Threads may share one.
class ShadowAudit {
 public:
  // `rate` is the share of repaired requests to sample.
  ShadowAudit(const Runtime& runtime, KvMemory& memory, ChunkProvider& provider,
              OwnerSettings& owners, CorrectorMetrics& metrics, double rate);
  ~ShadowAudit();

  // Each live request holds the result. An audit in progress gives up its rows, and starts again
  // later.
  std::shared_ptr<void> Pause();

  // Keeps the prompt if it was repaired, is drawn, and finds room in the queue.
  // `checked` says whether the answer goes through an AnswerGuard.
  void Offer(const BuiltPrompt& built, const PrefillOptions& options, const PrefillReport& report,
             bool checked);

  // Forgets the waiting prompts that hold a withdrawn note.
  void DropWithdrawn();
  // Returns once the audit in progress has stopped. It starts again later, unless it was withdrawn.
  void BreakOff();

  // How many of the tenant's audits had each result.
  std::map<std::string, int64_t> ResultsOf(const std::string& tenant);

 private:
  struct Sample {
    BuiltPrompt built;
    PrefillOptions options;
    bool checked;
  };

  void Loop();
  absl::Status Audit(const Sample& sample, const Interrupt& interrupt);
  bool IsWithdrawn(const Sample& sample);

  const Runtime& runtime_;
  KvMemory& memory_;
  ChunkProvider& provider_;
  OwnerSettings& owners_;
  CorrectorMetrics& metrics_;
  const double rate_;

  Mutex mutex_;
  absl::BitGen random_ GUARDED_BY(mutex_);
  std::deque<Sample> waiting_ GUARDED_BY(mutex_);
  std::map<std::string, std::map<std::string, int64_t>> results_ GUARDED_BY(mutex_);
  int requests_ GUARDED_BY(mutex_) = 0;
  bool auditing_ GUARDED_BY(mutex_) = false;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace memshift
