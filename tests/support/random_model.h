#pragma once

#include <numeric>
#include <random>

#include "core/model/forward.h"
#include "core/model/sampler.h"
#include "tests/support/status.h"

namespace memshift {

// A small model with every optional piece, and one layer that differs from the others.
inline ModelConfig SmallConfig() {
  const LayerSpec whole{{.qkv_bias = true, .output_bias = true, .head_norm = HeadNorm::kEachHead},
                        {200, true}};
  return {.layers = {whole, whole, {.feed_forward = {264}}, whole},
          .width = 128,
          .vocabulary = 304,
          .context = 2048,
          .heads = {4, 2, 64},
          .norm_epsilon = 1e-6F};
}

// One with what other families add: windows, sinks, experts, scales, norms on both sides of each
// block, and another RoPE in each layer. Every expert is chosen, so that rounding cannot change the
// choice.
inline ModelConfig VariedConfig() {
  ModelConfig config = SmallConfig();
  config.family = Must(FindFamily("gemma3_text"));
  config.scales = {.embeddings = 3, .queries = 1.5, .residuals = 0.5, .logits = 2, .logit_cap = 9};
  config.layers = {
      {{.window = 17, .sinks = true}, {128, true, 3, 3, true, Activation::kClampedSilu}},
      {{.rope = {.share = 0}}, {.width = 192, .activation = Activation::kGelu}},
      {{.window = 90, .rope = {.theta = 500, .amplitude = 1.2, .share = 0.5}},
       {256, false, 2, 2, false}}};
  return config;
}

// Recurrent and gated layers in turns, and a shared expert.
inline ModelConfig HybridConfig() {
  ModelConfig config = SmallConfig();
  config.family = Must(FindFamily("qwen3_5_moe_text"));
  config.recurrent = {.key_heads = 2, .value_heads = 4, .key_dim = 24, .value_dim = 80, .taps = 4};
  const LayerSpec recurrent{{.is_recurrent = true},
                            {.width = 64, .experts = 2, .chosen = 2, .shared_width = 128}};
  const LayerSpec gated{{.head_norm = HeadNorm::kEachHead, .is_gated = true}, {200}};
  config.layers = {recurrent, gated, recurrent, recurrent, gated};
  return config;
}

inline std::unique_ptr<Model> RandomModel(Backend& backend,
                                          const ModelConfig& config = SmallConfig(),
                                          int quantize_bits = 0) {
  return Must(Model::Load(backend, config, *RandomCheckpoint(1), "tokenizer",
                          {.quantize_bits = quantize_bits}));
}

inline std::vector<TokenId> RandomTokens(int count, int seed) {
  std::mt19937 random(seed);
  std::vector<TokenId> tokens(count);
  for (TokenId& token : tokens) token = random() % SmallConfig().vocabulary;
  return tokens;
}

// The logits of every position, from one plain prefill.
inline std::vector<float> AllLogits(const Model& model, const std::vector<TokenId>& tokens) {
  const int state_rows = model.config().state_rows();
  const auto pool =
      Must(KvPool::Create(model.backend(), model.config().kv(), tokens.size() + state_rows));
  const Rows rows = *pool->rows().Allocate(tokens.size());
  const Rows state = *pool->rows().Allocate(state_rows);
  Sequence sequence{.slots = rows.slots(), .logit_rows = rows.size()};
  if (state_rows > 0) sequence.state.writes = {{tokens.size(), state.slots()}};
  sequence.Compute(0, tokens);
  Sequence* const batch[] = {&sequence};
  Must(ForwardPass(model).Run(*pool, batch));
  return sequence.logits;
}

// Over the last rows of `p`, as many as `q` has.
inline double MeanKl(std::span<const float> p, std::span<const float> q) {
  const size_t width = SmallConfig().vocabulary;
  p = p.last(q.size());
  double sum = 0;
  for (size_t i = 0; i < q.size(); i += width)
    sum += KlDivergence(p.subspan(i, width), q.subspan(i, width));
  return sum * width / q.size();
}

inline std::vector<Bf16> ReadLayer(const KvPool& pool, int layer, std::span<const int32_t> slots) {
  const KvBlock block{layer, slots, {0, pool.shape().heads}};
  std::vector<Bf16> values(pool.BlockBytes(block) / sizeof(Bf16));
  Must(pool.Read(block, reinterpret_cast<std::byte*>(values.data())));
  return values;
}

// What rounding alone may cost these small models.
inline constexpr double kSameKl = 2e-4;

}  // namespace memshift
