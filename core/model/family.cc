#include "core/model/family.h"

#include <set>

#include "base/status.h"
#include "fmt/ranges.h"

namespace memshift {
namespace {

constexpr NormNames kNormsAfter{nullptr, "post_attention_layernorm", nullptr,
                                "post_feedforward_layernorm"};
constexpr char kQwenFields[] =
    R"({"use_sliding_window": false, "sliding_window": 4096, "max_window_layers": 28})";
constexpr char kGlmFields[] = R"({"attention_bias": true, "partial_rotary_factor": 0.5,
    "head_dim": 128, "rms_norm_eps": 1.5625e-7})";

// Where two have one GGUF name, the first is found.
constexpr Family kFamilies[] = {
    {.name = "llama",
     .gguf_name = "llama",
     .fields = R"({"attention_bias": false, "mlp_bias": false})",
     .gguf_turns_neighbours = true},
    {.name = "mistral",
     .gguf_name = "llama",
     .fields = R"({"sliding_window": 4096})",
     .gguf_turns_neighbours = true},
    {.name = "mixtral",
     .gguf_name = "llama",
     .fields = R"({"sliding_window": null, "rope_theta": 1e6, "rms_norm_eps": 1e-5,
         "num_local_experts": 8, "num_experts_per_tok": 2})",
     .gguf_turns_neighbours = true},
    {.name = "qwen2", .gguf_name = "qwen2", .fields = kQwenFields, .always_qkv_bias = true},
    {.name = "qwen3",
     .gguf_name = "qwen3",
     .fields = R"({"use_sliding_window": false, "sliding_window": 4096,
         "max_window_layers": 28, "attention_bias": false, "head_dim": 128})",
     .head_norm = HeadNorm::kEachHead},
    {.name = "qwen3_moe",
     .gguf_name = "qwen3moe",
     .fields = R"({"use_sliding_window": false, "sliding_window": 4096,
         "attention_bias": false, "num_local_experts": 128, "num_experts_per_tok": 8,
         "moe_intermediate_size": 768, "norm_topk_prob": false, "decoder_sparse_step": 1,
         "mlp_only_layers": []})",
     .head_norm = HeadNorm::kEachHead},
    {.name = "qwen3_5_text",
     .gguf_name = "qwen35",
     .fields = R"({"attention_bias": false, "head_dim": 256, "partial_rotary_factor": 0.25,
         "full_attention_interval": 4})",
     .head_norm = HeadNorm::kEachHead,
     .norms_add_one = true,
     .gates_attention = true},
    {.name = "qwen3_5_moe_text",
     .gguf_name = "qwen35moe",
     .fields = R"({"attention_bias": false, "head_dim": 256, "partial_rotary_factor": 0.25,
         "full_attention_interval": 4, "num_local_experts": 256, "num_experts_per_tok": 8,
         "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512})",
     .head_norm = HeadNorm::kEachHead,
     .norms_add_one = true,
     .gates_attention = true},
    {.name = "smollm3",
     .gguf_name = "smollm3",
     .fields = R"({"attention_bias": false, "mlp_bias": false, "rope_theta": 2e6,
         "no_rope_layers": null, "no_rope_layer_interval": 4, "tie_word_embeddings": true,
         "use_sliding_window": false, "sliding_window": null})",
     .gguf_turns_neighbours = true},
    {.name = "olmo2",
     .gguf_name = "olmo2",
     .fields = R"({"attention_bias": false, "rms_norm_eps": 1e-5})",
     .norms = kNormsAfter,
     .head_norm = HeadNorm::kAllHeads},
    {.name = "olmo3",
     .gguf_name = "olmo2",
     .fields = R"({"attention_bias": false, "rms_norm_eps": 1e-5, "rope_theta": 5e5,
         "sliding_window": 4096, "sliding_window_pattern": 4, "rope_local_base_freq": 5e5})",
     .norms = kNormsAfter,
     .head_norm = HeadNorm::kAllHeads},
    {.name = "granite",
     .gguf_name = "granite",
     .fields = R"({"attention_bias": false, "mlp_bias": false, "logits_scaling": 1,
         "attention_multiplier": 1, "embedding_multiplier": 1, "residual_multiplier": 1})",
     .gguf_turns_neighbours = true},
    {.name = "granitemoe",
     .gguf_name = "granitemoe",
     .fields = R"({"attention_bias": false, "logits_scaling": 1,
         "attention_multiplier": 1, "embedding_multiplier": 1, "residual_multiplier": 1,
         "num_local_experts": 8, "num_experts_per_tok": 2})",
     .gguf_turns_neighbours = true},
    {.name = "phi3",
     .gguf_name = "phi3",
     .fields = R"({"sliding_window": null, "partial_rotary_factor": 1, "rms_norm_eps": 1e-5})"},
    {.name = "glm", .fields = kGlmFields, .never_output_bias = true, .turns_neighbours = true},
    {.name = "glm4",
     .gguf_name = "glm4",
     .fields = kGlmFields,
     .norms = {.attention_output = "post_self_attn_layernorm",
               .feed_forward_output = "post_mlp_layernorm"},
     .never_output_bias = true,
     .turns_neighbours = true},
    {.name = "gemma3_text",
     .gguf_name = "gemma3",
     .fields = R"({"attention_bias": false, "vocab_size": 262208,
         "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256,
         "max_position_embeddings": 131072, "tie_word_embeddings": true,
         "hidden_activation": "gelu_pytorch_tanh", "query_pre_attn_scalar": 256,
         "final_logit_softcapping": null, "sliding_window": 4096, "sliding_window_pattern": 6,
         "rope_theta": 1e6, "rope_local_base_freq": 1e4})",
     .norms = {"input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm",
               "post_feedforward_layernorm"},
     .head_norm = HeadNorm::kEachHead,
     .norms_add_one = true,
     .scales_embeddings = true},
    {.name = "gpt_oss",
     .gguf_name = "gpt-oss",
     .fields = R"({"attention_bias": true, "head_dim": 64, "rms_norm_eps": 1e-5,
         "sliding_window": 128, "sliding_window_pattern": 2, "rope_theta": 150000,
         "num_local_experts": 128, "num_experts_per_tok": 4})",
     .is_gpt_oss = true}};

}  // namespace

absl::StatusOr<const Family*> FindFamily(std::string_view name, std::string_view Family::* kind) {
  std::set<std::string_view> names;
  for (const Family& family : kFamilies) {
    if ((family.*kind).empty()) continue;
    if (family.*kind == name) return &family;
    names.insert(family.*kind);
  }
  return Unimplemented("model type \"{}\" is not supported: use one of {}", name,
                       fmt::join(names, ", "));
}

const Family& LlamaFamily() { return kFamilies[0]; }

}  // namespace memshift
