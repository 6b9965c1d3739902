#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/sampler.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

struct ChatRequest {
  v1::PrefillRequest prefill;
  SamplingOptions sampling;
  std::optional<int> max_tokens;
  std::vector<std::string> stop;  // none is empty
  bool stream = false;
  bool include_usage = false;
};

// Reads the body of POST /v1/chat/completions. A field that cannot be honoured is refused by name.
absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body);

}  // namespace memshift
