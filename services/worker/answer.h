#pragma once

#include <memory>
#include <string>
#include <vector>

#include "client/cpp/corrector_client.h"
#include "core/model/runtime.h"
#include "core/text/detokenizer.h"
#include "services/worker/chat_request.h"
#include "services/worker/decode_pool.h"
#include "services/worker/device_imports.h"
#include "services/worker/prompt_rows.h"
#include "services/worker/stop_filter.h"

namespace memshift {

struct AnswerReport {
  v1::PrefillReport prefill;
  int prompt_tokens = 0;
  int completion_tokens = 0;
  std::string finish_reason;  // "stop" or "length"; empty while the answer goes on
  // What the prefill took at the worker, beyond the corrector's own stages.
  absl::Duration transfer_time;
  absl::Duration decode_time;
  std::string transfer;  // "cuda_ipc", "shared_memory" or "inline"
};

// One answer: takes the corrector's stream into the worker's pool, and decodes from it.
class Answer {
 public:
  Answer(const Runtime& runtime, DecodePool& pool, ChatRequest request, Interrupt interrupt);

  // Call once, before Next. `imports` is null for a worker that takes no device memory.
  absl::Status Prefill(const CorrectorClient& corrector, DeviceImports* imports);
  // The text that the next token adds, which may be none. Call until finished.
  absl::StatusOr<std::string> Next();

  bool finished() const { return !report_.finish_reason.empty(); }
  const ChatRequest& request() const { return request_; }
  const AnswerReport& report() const { return report_; }

 private:
  absl::Status Admit(const v1::PrefillHeader& header);
  absl::Status Decode();

  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.model->config();
  DecodePool& pool_;
  ChatRequest request_;
  const Interrupt interrupt_;
  Sampler sampler_{request_.sampling};
  Detokenizer detokenizer_{*runtime_.tokenizer};
  StopFilter stop_filter_{request_.stop};

  PromptRows rows_;
  int prompt_rows_ = 0;
  int first_position_ = 0;  // of the answer
  int max_tokens_ = 0;
  TokenId last_token_ = 0;
  std::vector<float> logits_;
  AnswerReport report_;
};

}  // namespace memshift
