#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/model/sampler.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

inline constexpr int kMostTopLogprobs = 20;

struct ChatRequest {
  bool forces_call() const { return prefill.prompt().chat().opens_call(); }

  std::string tenant;  // from the credentials, not the body
  v1::PrefillRequest prefill;
  SamplingOptions sampling;
  std::optional<int> max_tokens;
  std::vector<std::string> stop;  // none is empty
  bool stream = false;
  bool include_usage = false;
  std::optional<int> top_logprobs;  // set if logprobs are asked for

  std::vector<std::string> callable;  // the tools that the answer may call
  bool parallel_calls = true;
  // Set if the answer must be JSON. Only an outside engine is asked for more than any object.
  std::optional<nlohmann::ordered_json> schema;
};

// What the worker that reads a request can do.
struct ChatAbilities {
  int vocabulary = INT32_MAX;
  bool outside_engine = false;
  int context = 0;
  // The model's own, for what a request leaves out.
  SamplingOptions sampling;
  std::optional<int> max_tokens;
};

// Reads the body of POST /v1/chat/completions. A field that cannot be honoured is refused by name.
absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body,
                                             const ChatAbilities& abilities = {});

}  // namespace memshift
