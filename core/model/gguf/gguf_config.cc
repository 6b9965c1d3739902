// Writes a GGUF file's settings as a config.json.
#include <algorithm>

#include "core/model/gguf/gguf.h"
#include "core/model/gguf/gguf_file.h"

namespace memshift {
namespace {

// Each key, behind the architecture's name, and the field that it gives.
constexpr std::pair<const char*, const char*> kGgufFields[] = {
    {"block_count", "/num_hidden_layers"},
    {"context_length", "/max_position_embeddings"},
    {"embedding_length", "/hidden_size"},
    {"feed_forward_length", "/intermediate_size"},
    {"expert_feed_forward_length", "/moe_intermediate_size"},
    {"expert_shared_feed_forward_length", "/shared_expert_intermediate_size"},
    {"full_attention_interval", "/full_attention_interval"},
    {"ssm.conv_kernel", "/linear_conv_kernel_dim"},
    {"ssm.state_size", "/linear_key_head_dim"},
    {"ssm.group_count", "/linear_num_key_heads"},
    {"ssm.time_step_rank", "/linear_num_value_heads"},
    {"expert_used_count", "/num_experts_per_tok"},
    {"attention.head_count", "/num_attention_heads"},
    {"attention.head_count_kv", "/num_key_value_heads"},
    {"attention.key_length", "/head_dim"},
    {"attention.layer_norm_rms_epsilon", "/rms_norm_eps"},
    {"attention.sliding_window", "/sliding_window"},
    {"attention.scale", "/attention_multiplier"},
    {"embedding_scale", "/embedding_multiplier"},
    {"residual_scale", "/residual_multiplier"},
    {"logit_scale", "/logits_scaling"},
    {"final_logit_softcapping", "/final_logit_softcapping"},
    {"rope.freq_base", "/rope_theta"},
    {"rope.freq_base_swa", "/rope_local_base_freq"},
    {"attention.rope_pattern", "/no_rope_layers"},
    {"rope.scaling.type", "/rope_scaling/rope_type"},
    {"rope.scaling.factor", "/rope_scaling/factor"},
    {"rope.scaling.original_context_length", "/rope_scaling/original_max_position_embeddings"},
    {"rope.scaling.attn_factor", "/rope_scaling/attention_factor"},
    {"rope.scaling.yarn_attn_factor", "/rope_scaling/attention_factor"},
    {"rope.scaling.yarn_beta_fast", "/rope_scaling/beta_fast"},
    {"rope.scaling.yarn_beta_slow", "/rope_scaling/beta_slow"}};

// Files often name only the token that ends a document, and llama.cpp knows these by their text.
constexpr std::string_view kTurnEnds[] = {"<|im_end|>",    "<|eot_id|>",    "<|eom_id|>",
                                          "<end_of_turn>", "<|endoftext|>", "<|end_of_text|>",
                                          "<|return|>",    "<|call|>",      "<|end|>"};

// A value of the wrong type throws.
class GgufSettings {
 public:
  explicit GgufSettings(const GgufFile& file) : file_(file) {}

  absl::StatusOr<ModelConfig> Read(int max_context) {
    ASSIGN_OR_RETURN(const Family* family, FindFamily(architecture_, &Family::gguf_name));
    json_ = {{"model_type", family->name},
             {"sliding_window", nullptr},
             {"norm_topk_prob", true},
             {"tie_word_embeddings", !file_.tensors.contains("output.weight")},
             {"attention_bias", file_.tensors.contains("blk.0.attn_q.bias")},
             {"mlp_bias", file_.tensors.contains("blk.0.ffn_up.bias")}};
    for (const auto& [key, field] : kGgufFields) {
      if (!Own(key).is_null()) json_[nlohmann::json::json_pointer(field)] = Own(key);
    }
    const auto table = file_.tensors.find("token_embd.weight");
    if (table == file_.tensors.end()) return NotFound("the model has no tensor token_embd.weight");
    json_["vocab_size"] = table->second.shape[0];
    if (family->gates_attention) {
      ReadHybrid();
    } else if (Own("expert_shared_feed_forward_length") > 0 ||
               !Own("rope.dimension_sections").is_null()) {
      return Unimplemented("shared experts and multimodal RoPE are not supported for {}",
                           architecture_);
    }
    ReadVariant();
    RETURN_IF_ERROR(ReadRope(*family));
    ReadStopTokens(*family);
    ASSIGN_OR_RETURN(ModelConfig config, ParseModelConfig(json_.dump(), max_context));
    config.norm_offset = 0;  // The file's weights include it.
    return config;
  }

 private:
  const nlohmann::json& Own(const std::string& key) const {
    return OptionalField(file_.metadata, (architecture_ + "." + key).c_str());
  }

  void ReadHybrid() {
    json_["linear_value_head_dim"] =
        Own("ssm.inner_size").get<double>() / Own("ssm.time_step_rank").get<double>();
    // The last blocks may only draft further tokens.
    if (const nlohmann::json& drafts = Own("nextn_predict_layers"); !drafts.is_null())
      json_["num_hidden_layers"] = Own("block_count").get<int64_t>() - drafts.get<int32_t>();
    for (const int is_recurrent : Own("attention.recurrent_layers"))
      json_["layer_types"].push_back(is_recurrent != 0 ? "linear_attention" : "full_attention");
  }

  // What the architecture's name leaves open.
  void ReadVariant() {
    if (Own("expert_count") > 0) {
      json_["num_local_experts"] = Own("expert_count");
      if (architecture_ == "llama") json_["model_type"] = "mixtral";
    }
    if (architecture_ == "olmo2" && json_["sliding_window"] > 0) json_["model_type"] = "olmo3";
    if (const nlohmann::json& pattern = Own("attention.sliding_window_pattern");
        pattern.is_array()) {
      for (const int slides : pattern)
        json_["layer_types"].push_back(slides != 0 ? "sliding_attention" : "full_attention");
    } else if (!pattern.is_null()) {
      json_["sliding_window_pattern"] = pattern;
    }
    const double even_head =
        json_.at("hidden_size").get<double>() / json_.at("num_attention_heads").get<double>();
    json_.emplace("head_dim", even_head);
    // The files do not have it. Only Gemma 3's largest model differs from the rest.
    constexpr int kLargestGemmaLayers = 62;
    json_["query_pre_attn_scalar"] = json_.at("num_hidden_layers") == kLargestGemmaLayers
                                         ? even_head
                                         : json_["head_dim"].get<double>();
  }

  absl::Status ReadRope(const Family& family) {
    if (const nlohmann::json& turning = Own("rope.dimension_count"); !turning.is_null())
      json_["partial_rotary_factor"] = turning.get<double>() / json_["head_dim"].get<double>();
    nlohmann::json& scaling = json_["rope_scaling"];
    if (OptionalField(scaling, "rope_type") == "none") scaling = nullptr;
    const nlohmann::json& truncates = Own("rope.scaling.yarn_truncate");
    scaling["truncate"] = truncates.is_null() ? !family.is_gpt_oss : truncates != 0;
    // Llama 3's scaling comes as divisors too, which hold at any length.
    const bool is_fixed = file_.tensors.contains("rope_freqs.weight");
    for (const char* length : {"long", "short"}) {
      const auto found = file_.tensors.find(
          is_fixed ? "rope_freqs.weight" : fmt::format("rope_factors_{}.weight", length));
      if (found == file_.tensors.end()) continue;
      if (found->second.kind != GGML_TYPE_F32)
        return InvalidArgument("{} is not in F32", found->first);
      std::vector<float> divisors(found->second.bytes / sizeof(float));
      RETURN_IF_ERROR(found->second.ReadInto(divisors.data(), found->second.bytes));
      scaling["rope_type"] = "longrope";
      scaling[fmt::format("{}_factor", length)] = divisors;
      if (is_fixed) scaling["attention_factor"] = 1;
    }
    return absl::OkStatus();
  }

  void ReadStopTokens(const Family& family) {
    nlohmann::json& stops = json_["eos_token_id"] = nlohmann::json::array();
    for (const char* name : {"eos", "eot", "eom"}) {
      const auto& id =
          OptionalField(file_.metadata, fmt::format("tokenizer.ggml.{}_token_id", name).c_str());
      if (!id.is_null()) stops.push_back(id);
    }
    const nlohmann::json& tokens = OptionalField(file_.metadata, "tokenizer.ggml.tokens");
    // gpt-oss ends each message of its own turn with the last.
    const auto ends =
        std::span(kTurnEnds).first(std::size(kTurnEnds) - (family.is_gpt_oss ? 1 : 0));
    for (size_t id = 0; id < tokens.size(); ++id) {
      if (std::ranges::count(ends, tokens.at(id).get_ref<const std::string&>()) > 0)
        stops.push_back(id);
    }
  }

  const GgufFile& file_;
  const std::string architecture_ = file_.metadata.at("general.architecture");
  nlohmann::json json_;
};

}  // namespace

absl::StatusOr<ModelConfig> ReadGgufConfig(const std::filesystem::path& path, int max_context) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ModelConfig config;
  RETURN_IF_ERROR(CatchMalformed(path, [&] {
    ASSIGN_OR_RETURN(config, GgufSettings(file).Read(max_context));
    return absl::OkStatus();
  }));
  config.quantization.has_k_quants = std::ranges::any_of(file.tensors, [](const auto& tensor) {
    return tensor.second.kind >= GGML_TYPE_Q2_K && tensor.second.kind <= GGML_TYPE_Q6_K;
  });
  return config;
}

}  // namespace memshift
