#pragma once

#include <deque>
#include <optional>
#include <vector>

#include "client/cpp/corrector_client.h"
#include "core/model/runtime.h"
#include "core/reuse/answer_guard.h"
#include "core/text/detokenizer.h"
#include "services/worker/decode_pool.h"
#include "services/worker/device_imports.h"
#include "services/worker/engine.h"
#include "services/worker/json_constraint.h"
#include "services/worker/prompt_rows.h"

namespace memshift {

// One answer: takes the corrector's stream into the worker's pool, and decodes from it. Tokens
// are drawn ahead of those that are sent for as long as the guard holds them back.
class BuiltInDecoding final : public Decoding {
 public:
  BuiltInDecoding(const Runtime& runtime, DecodePool& pool, const ChatRequest& request,
                  const Interrupt& interrupt);

  // Call once, before Next. `imports` is null for a worker that takes no device memory.
  absl::StatusOr<PromptReport> Prefill(const CorrectorClient& corrector, DeviceImports* imports);
  absl::StatusOr<DecodedStep> Next() override;

 private:
  absl::Status Admit(const v1::PrefillRequest& request, const v1::PrefillHeader& header);
  void StartGuard(const v1::PrefillTrailer& trailer, std::vector<TokenId> prompt);
  absl::Status Advance();
  absl::Status Mend(std::span<const int32_t> entries);
  absl::Status Compute(Sequence sequence);
  void StartConstraint();
  TokenId Draw();

  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.config;
  DecodePool& pool_;
  const ChatRequest& request_;
  const Interrupt& interrupt_;
  std::optional<Sampler> sampler_;
  std::optional<JsonConstraint> constraint_;
  Detokenizer detokenizer_{*runtime_.tokenizer};

  PromptRows rows_;
  int prompt_rows_ = 0;
  std::vector<int32_t> positions_;  // of the prompt's rows
  int max_tokens_ = 0;
  std::optional<AnswerGuard> guard_;

  std::vector<TokenId> drawn_;
  int safe_ = 0;  // how many of those the guard has let go
  int sent_ = 0;
  std::deque<TokenLogprobs> logprobs_;  // of the drawn tokens that are not sent, if asked for
  std::string finish_reason_;           // set once the last token is drawn
  size_t reported_steps_ = 0;
  std::vector<float> logits_;
  bool logits_are_spent_ = false;
};

}  // namespace memshift
