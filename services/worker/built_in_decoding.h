#pragma once

#include <optional>
#include <vector>

#include "client/cpp/corrector_client.h"
#include "core/model/runtime.h"
#include "core/text/detokenizer.h"
#include "services/worker/decode_pool.h"
#include "services/worker/device_imports.h"
#include "services/worker/engine.h"
#include "services/worker/json_constraint.h"
#include "services/worker/prompt_rows.h"

namespace memshift {

// One answer: takes the corrector's stream into the worker's pool, and decodes from it.
class BuiltInDecoding final : public Decoding {
 public:
  BuiltInDecoding(const Runtime& runtime, DecodePool& pool, const ChatRequest& request,
                  const Interrupt& interrupt);

  // Call once, before Next. `imports` is null for a worker that takes no device memory.
  absl::StatusOr<PromptReport> Prefill(const CorrectorClient& corrector, DeviceImports* imports);
  absl::StatusOr<DecodedStep> Next() override;

 private:
  absl::Status Admit(const v1::PrefillRequest& request, const v1::PrefillHeader& header);
  absl::Status Decode();
  TokenId Draw();

  const Runtime& runtime_;
  const ModelConfig& config_ = runtime_.config;
  DecodePool& pool_;
  const ChatRequest& request_;
  const Interrupt& interrupt_;
  Sampler sampler_{request_.sampling};
  std::optional<JsonConstraint> constraint_;
  Detokenizer detokenizer_{*runtime_.tokenizer};

  PromptRows rows_;
  int prompt_rows_ = 0;
  int first_position_ = 0;  // of the answer
  int max_tokens_ = 0;
  int drawn_ = 0;
  TokenId last_token_ = 0;
  std::vector<float> logits_;
};

}  // namespace memshift
