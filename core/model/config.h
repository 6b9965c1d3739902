#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "core/kv/shape.h"
#include "core/model/family.h"
#include "core/model/rope.h"
#include "core/model/sampler.h"
#include "core/model/weights/quantization.h"
#include "core/text/tokenizer/token.h"
#include "kernels/recurrent_ops.h"

namespace memshift {

// How a layer mixes tokens. All layers have the model's heads, since a pool row has one shape.
struct AttentionSpec {
  int window = 0;  // how many tokens a query sees, or 0 for all
  bool qkv_bias = false;
  bool output_bias = false;
  HeadNorm head_norm = HeadNorm::kNone;
  bool sinks = false;
  Rope rope;
  bool is_gated = false;  // Its output is multiplied by a sigmoid.
  bool slides = false;    // even if its window is as long as the context, and so 0
  // It has ModelConfig::recurrent in place of all of the above, and no KV. The last layer never is.
  bool is_recurrent = false;
};

struct FeedForwardSpec {
  int width = 0;  // of each expert, if there are any
  bool bias = false;
  int experts = 0;
  int chosen = 0;            // experts for each token
  bool among_chosen = true;  // as in RouteOp
  Activation activation = Activation::kSilu;
  int shared_width = 0;  // of an expert that every token gets, if there is one
};

// All that the forward pass knows of a layer, besides which norms it has weights for.
struct LayerSpec {
  AttentionSpec attention;
  FeedForwardSpec feed_forward;
};

// What a model multiplies by.
struct Scales {
  float embeddings = 1;
  float queries = 1;    // besides 1 / sqrt(head_dim)
  float residuals = 1;  // Each block's output.
  float logits = 1;
  float logit_cap = 0;  // They then become cap * tanh(logit / cap), unless it is 0.

  friend bool operator==(const Scales&, const Scales&) = default;
};

struct ModelConfig {
  const Family* family = &LlamaFamily();
  std::vector<LayerSpec> layers;
  int width = 0;
  int vocabulary = 0;
  int context = 0;
  HeadShape heads;
  RecurrentShape recurrent;  // all 0 unless the model is a hybrid
  float norm_epsilon = 0;
  float norm_offset = 0;  // A norm multiplies by this plus its weight.
  bool tied_embeddings = false;
  Scales scales;
  // For each dimension of our queries and keys, the one that transformers has it in; or empty for
  // the same. Our kernels always turn dimension i with i + head_dim / 2.
  std::vector<int32_t> key_order;
  Quantization quantization;
  std::vector<TokenId> stop_tokens;
  // From generation_config.json, for what a request leaves out.
  SamplingOptions sampling;
  std::optional<int> max_new_tokens;

  int depth() const { return layers.size(); }
  bool slides() const;
  int widest_window() const;  // 0 if no layer has one
  KvShape kv() const { return {KvLayersBefore(depth()), heads.kv_heads, heads.head_dim}; }

  // A hybrid has some recurrent layers, which the pool does not count among its own.
  bool is_hybrid() const { return recurrent.key_heads > 0; }
  int KvLayersBefore(int layer) const;
  int state_rows() const;  // the pool rows that hold one sequence's recurrent state
};

// `max_context` lowers the model's own context, unless it is 0. UNIMPLEMENTED names a feature that
// the forward pass lacks.
absl::StatusOr<ModelConfig> ParseModelConfig(const std::string& json, int max_context = 0);

// The same from a folder, with what its generation_config.json adds, or from a GGUF file.
absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& path, int max_context = 0);

}  // namespace memshift
