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
#include "services/common/tracing.h"
#include "services/worker/api/protocol.h"
#include "services/worker/dashboard/activity.h"
#include "services/worker/metrics.h"
#include "services/worker/options.h"

namespace memshift {

enum class Api { kChatCompletions, kCompletions, kResponses, kAnthropicMessages };

// Answers OpenAI's and Anthropic's routes. Threads may share one.
class Worker {
 public:
  // It hears of erasures from `correctors`. All must outlive it.
  Worker(const ModelText& model, std::unique_ptr<Engine> engine, const Peers& correctors,
         Gate& gate, const WorkerOptions& options, prometheus::Registry& metrics);

  absl::Status Chat(HttpExchange& http, Api api);
  absl::Status CountTokens(HttpExchange& http, Api api);
  absl::Status GetResponse(HttpExchange& http, const std::string& id) const;
  absl::Status DeleteResponse(HttpExchange& http, const std::string& id) const;
  // All of them if `id` is empty.
  absl::Status Models(HttpExchange& http, const std::string& id) const;

  const Activity& activity() const { return activity_; }

  // OK if a request could be answered now.
  absl::Status Readiness() const;
  void RefreshMetrics();
  // Refuses new requests, and returns once the running ones have ended. After `grace` it ends them.
  void Drain(absl::Duration grace);

 private:
  struct Running;

  absl::Status RunStages(HttpExchange& http, Api api, Span& span, absl::Status& streamed);
  absl::StatusOr<Caller> Admit(const HttpExchange& http) const;
  absl::StatusOr<std::unique_ptr<Running>> Enter(HttpExchange& http, Api api);
  std::unique_ptr<Protocol> ProtocolOf(Api api, const std::string& tenant) const;
  absl::Status BeginNextAnswer(Running& running);
  absl::Status Decode(Running& running, absl::FunctionRef<absl::Status()> after_step);
  absl::Status DecodeStream(Running& running, HttpExchange& http);

  StoreWatcher::Rest Erase(const v1::NoteEvent& erasure);

  const ModelText& model_;
  const std::unique_ptr<Engine> engine_;
  const Peers& correctors_;
  Gate& gate_;
  const ServedModel served_;
  const absl::Duration timeout_;
  const absl::Time created_ = absl::Now();
  CallLimit capacity_;
  const WorkerMetrics metrics_;
  Activity activity_;

  mutable Mutex mutex_;
  int running_ GUARDED_BY(mutex_) = 0;
  bool draining_ GUARDED_BY(mutex_) = false;
  std::atomic<bool> out_of_grace_ = false;
  RunningWork answers_;
  StoreWatcher watcher_;
};

}  // namespace memshift
