// What decodes a worker's answers: the model in this process, or a server outside it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/interrupt.h"
#include "memshift/v1/chunk.pb.h"
#include "services/common/caller.h"
#include "services/worker/chat_request.h"

namespace memshift {

// What one or more tokens add to an answer.
struct DecodedStep {
  std::string text;
  std::vector<TokenLogprobs> logprobs;     // if the request asks for them
  int completion_tokens = 0;               // so far
  std::string finish_reason;               // "stop" or "length" in the last step
  std::vector<v1::GuardStep> guard_steps;  // that came before these tokens
  double paged_reads = 0;                  // so far, as in Sequence
};

// How a prompt's KV got to the engine.
struct PromptReport {
  v1::PrefillReport prefill;
  int tokens = 0;
  std::string transfer;
  std::optional<int> loaded_tokens;  // the rows that an outside engine took
  AnswerStart start = AnswerStart::kFree;
};

// One running answer. Destroying it frees all that it holds, in the engine too.
class Decoding {
 public:
  virtual ~Decoding() = default;
  // Call until a step has a finish reason.
  virtual absl::StatusOr<DecodedStep> Next() = 0;
  // The answer has ended without an error, and its client has yet to see the end.
  virtual void Finish() {}
};

// Threads may share an engine.
class Engine {
 public:
  virtual ~Engine() = default;

  // Returns once the first token is at hand. `request` and `interrupt` outlive the result.
  virtual absl::StatusOr<std::unique_ptr<Decoding>> Begin(const ChatRequest& request,
                                                          const Interrupt& interrupt,
                                                          PromptReport& report) = 0;
  virtual absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                                const v1::PlanRequest& request) = 0;
  virtual absl::Status Readiness() = 0;
  virtual void Forget(const v1::NoteEvent* /*erasure*/) {}  // as in KvSource
  virtual int64_t KvBytes() { return 0; }                   // that it holds in this process
};

}  // namespace memshift
