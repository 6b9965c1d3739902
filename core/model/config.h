#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/kv/shape.h"
#include "core/model/rope.h"
#include "core/model/sampler.h"
#include "core/text/tokenizer/token.h"

namespace memshift {

// How a layer mixes tokens. All layers have the model's heads, since a pool row has one shape.
struct AttentionSpec {
  int window = 0;  // how many tokens a query sees, or 0 for all
  bool qkv_bias = false;
  bool output_bias = false;
  bool head_norm = false;
};

struct FeedForwardSpec {
  int width = 0;
  bool bias = false;
};

// All that the loader and the forward pass know of a layer. Neither asks for the model's family.
struct LayerSpec {
  AttentionSpec attention;
  FeedForwardSpec feed_forward;
};

// What config.json says of a Llama, Mistral, Qwen2 or Qwen3 model.
struct ModelConfig {
  std::string family;  // its model_type
  std::vector<LayerSpec> layers;
  int width = 0;
  int vocabulary = 0;
  int context = 0;
  HeadShape heads;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  Rope rope;
  std::vector<TokenId> stop_tokens;
  // From generation_config.json, for what a request leaves out.
  SamplingOptions sampling;
  std::optional<int> max_new_tokens;

  int depth() const { return layers.size(); }
  KvShape kv() const { return {depth(), heads.kv_heads, heads.head_dim}; }
};

// `max_context` lowers the model's own context, unless it is 0. UNIMPLEMENTED names a feature that
// the forward pass lacks.
absl::StatusOr<ModelConfig> ParseModelConfig(const std::string& json, int max_context = 0);

// The same from a folder, with what its generation_config.json adds.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder,
                                            int max_context = 0);

}  // namespace memshift
