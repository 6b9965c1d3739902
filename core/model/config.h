#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/kv/shape.h"
#include "core/model/rope.h"
#include "core/model/sampler.h"
#include "core/text/token.h"

namespace memshift {

// What config.json says of a Llama, Mistral, Qwen2 or Qwen3 model.
struct ModelConfig {
  std::string family;  // its model_type
  int layers = 0;
  int width = 0;
  int feed_forward_width = 0;
  int vocabulary = 0;
  int context = 0;
  HeadShape heads;
  float norm_epsilon = 0;
  bool qkv_bias = false;
  bool output_bias = false;
  bool feed_forward_bias = false;
  bool head_norm = false;
  bool tied_embeddings = false;
  Rope rope;
  std::vector<TokenId> stop_tokens;
  // From generation_config.json, for what a request leaves out.
  SamplingOptions sampling;
  std::optional<int> max_new_tokens;

  KvShape kv() const { return {layers, heads.kv_heads, heads.head_dim}; }
};

// `max_context` lowers the model's own context, unless it is 0. UNIMPLEMENTED names a feature that
// the forward pass lacks.
absl::StatusOr<ModelConfig> ParseModelConfig(const std::string& json, int max_context = 0);

// The same from a folder, with what its generation_config.json adds.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder,
                                            int max_context = 0);

}  // namespace memshift
