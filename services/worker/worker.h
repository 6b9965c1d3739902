#pragma once

#include <atomic>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "services/common/gate.h"
#include "services/common/http_exchange.h"
#include "services/common/overload.h"
#include "services/common/running_work.h"
#include "services/common/store_watcher.h"
#include "services/worker/answer.h"
#include "services/worker/metrics.h"
#include "services/worker/options.h"

namespace memshift {

// Answers OpenAI's routes. Threads may share one.
class Worker {
 public:
  // It hears of erasures from `correctors`. All must outlive it.
  Worker(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
         Gate& gate, const WorkerOptions& options, prometheus::Registry& metrics);

  absl::Status Chat(HttpExchange& http);
  // All of them if `id` is empty.
  absl::Status Models(HttpExchange& http, const std::string& id) const;

  // OK if a request could be answered now.
  absl::Status Readiness() const;
  void RefreshMetrics();
  // Refuses new requests, and returns once the running ones have ended. After `grace` it ends them.
  void Drain(absl::Duration grace);

 private:
  struct Running;

  absl::Status RunStages(HttpExchange& http, absl::Status& streamed);
  absl::StatusOr<ChatRequest> Parse(HttpExchange& http, const std::string& tenant) const;
  absl::StatusOr<std::unique_ptr<Running>> Enter(ChatRequest request, CallLimit::Seat seat,
                                                 const HttpExchange& http);
  absl::Status Prefill(Answer& answer);
  absl::StatusOr<std::string> DecodeWhole(Answer& answer) const;
  absl::Status DecodeStream(Answer& answer, HttpExchange& http) const;

  StoreWatcher::Rest Erase(const v1::NoteEvent& erasure);

  const ModelText& model_;
  const std::unique_ptr<Engine> engine_;
  const Peers& correctors_;
  Gate& gate_;
  const ChatAbilities abilities_;
  const absl::Duration timeout_;
  const int64_t created_ = absl::ToUnixSeconds(absl::Now());
  CallLimit capacity_;
  const WorkerMetrics metrics_;

  mutable Mutex mutex_;
  int running_ GUARDED_BY(mutex_) = 0;
  bool draining_ GUARDED_BY(mutex_) = false;
  std::atomic<bool> out_of_grace_ = false;
  RunningWork answers_;
  StoreWatcher watcher_;
};

}  // namespace memshift
