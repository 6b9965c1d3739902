#include "core/model/config.h"

#include <algorithm>
#include <cmath>

#include "base/file.h"
#include "core/hub/hub.h"
#include "core/model/gguf/gguf.h"
#include "nlohmann/json.hpp"

namespace memshift {
namespace {

using Json = nlohmann::json;

constexpr int64_t kLargestSize = 1 << 24;

bool Has(const Json& object, const char* name) {
  return object.contains(name) && !object[name].is_null();
}

template <typename T>
T Get(const Json& object, const char* name, const T& otherwise) {
  return Has(object, name) ? object[name].get<T>() : otherwise;
}

absl::StatusOr<int> Size(const Json& object, const char* name, int otherwise = 0) {
  const auto size = Get<int64_t>(object, name, otherwise);
  if (size > 0 && size <= kLargestSize) return size;
  return InvalidArgument("{} must be a number from 1 to {}", name, kLargestSize);
}

// A multimodal model's text part, with what it shares with the whole.
Json TextPart(const Json& json) {
  const auto type = Get<std::string>(json, "model_type", "");
  constexpr std::string_view kMultimodal[] = {"gemma3", "llava", "mistral3", "qwen3_5",
                                              "qwen3_5_moe"};
  if (!Has(json, "text_config") || std::ranges::count(kMultimodal, type) == 0) return json;
  Json text = json["text_config"];
  for (const char* name : {"quantization_config", "eos_token_id"}) {
    if (Has(json, name)) text[name] = json[name];
  }
  if (Get(json, "tie_word_embeddings", false)) text["tie_word_embeddings"] = true;
  text.erase("architectures");
  return text;
}

// Reads one config.json. A field of the wrong type throws.
class ConfigReader {
 public:
  ConfigReader(const Family& family, Json given)
      : family_(family), own_(Json::parse(family.fields)) {
    if (Has(given, "num_experts")) given["num_local_experts"] = given["num_experts"];
    for (const auto& [name, value] : own_.items()) value = given.emplace(name, value).first.value();
    json_ = std::move(given);
  }

  absl::StatusOr<ModelConfig> Read(int max_context) {
    RETURN_IF_ERROR(CheckSupported());
    RETURN_IF_ERROR(ReadSizes());
    ReadScales();
    if (Has(json_, "quantization_config")) {
      ASSIGN_OR_RETURN(config_.quantization, Quantization::Parse(json_["quantization_config"]));
    }
    ASSIGN_OR_RETURN(full_rope_, ReadRope(false, max_context));
    ASSIGN_OR_RETURN(sliding_rope_, ReadRope(true, max_context));
    config_.key_order = KeyOrder(full_rope_, config_.heads.head_dim, family_.turns_neighbours);
    if (max_context > 0) config_.context = std::min(config_.context, max_context);

    constexpr int kMostLayers = 4096;
    ASSIGN_OR_RETURN(const int depth, Size(json_, "num_hidden_layers"));
    if (depth > kMostLayers) return InvalidArgument("num_hidden_layers is over {}", kMostLayers);
    for (int layer = 0; layer < depth; ++layer) {
      LayerSpec& spec = config_.layers.emplace_back();
      ASSIGN_OR_RETURN(spec.attention, ReadAttention(layer));
      ASSIGN_OR_RETURN(spec.feed_forward, ReadFeedForward(layer));
    }
    if (config_.kv().layers < depth) RETURN_IF_ERROR(ReadRecurrent());
    return std::move(config_);
  }

 private:
  absl::Status CheckSupported() const {
    for (const std::string& name : Get<std::vector<std::string>>(json_, "architectures", {})) {
      if (!name.ends_with("ForCausalLM"))
        return Unimplemented("architecture {} is not supported", name);
    }
    for (const char* name :
         {"num_local_experts", "attn_logit_softcapping", "use_bidirectional_attention"}) {
      if (Has(json_, name) && json_[name] != false && !own_.contains(name))
        return Unimplemented("{} is not supported for {}", name, family_.name);
    }
    return absl::OkStatus();
  }

  absl::Status ReadSizes() {
    HeadShape& heads = config_.heads;
    ASSIGN_OR_RETURN(config_.width, Size(json_, "hidden_size"));
    ASSIGN_OR_RETURN(config_.vocabulary, Size(json_, "vocab_size"));
    ASSIGN_OR_RETURN(own_context_, Size(json_, "max_position_embeddings"));
    config_.context = own_context_;
    ASSIGN_OR_RETURN(heads.query_heads, Size(json_, "num_attention_heads"));
    ASSIGN_OR_RETURN(heads.kv_heads, Size(json_, "num_key_value_heads", heads.query_heads));
    ASSIGN_OR_RETURN(heads.head_dim, Size(json_, "head_dim", config_.width / heads.query_heads));
    if (heads.query_heads % heads.kv_heads != 0 ||
        int64_t{heads.query_heads} * heads.head_dim > kLargestSize) {
      return InvalidArgument("{} query heads of {} do not fit {} KV heads", heads.query_heads,
                             heads.head_dim, heads.kv_heads);
    }
    if (heads.head_dim % 8 != 0 || config_.width % 8 != 0) {
      return Unimplemented("head_dim {} with hidden_size {} is not supported: use multiples of 8",
                           heads.head_dim, config_.width);
    }
    config_.tied_embeddings = Get(json_, "tie_word_embeddings", false);
    return absl::OkStatus();
  }

  absl::Status ReadRecurrent() {
    RecurrentShape& shape = config_.recurrent;
    ASSIGN_OR_RETURN(shape.key_heads, Size(json_, "linear_num_key_heads"));
    ASSIGN_OR_RETURN(shape.value_heads, Size(json_, "linear_num_value_heads"));
    ASSIGN_OR_RETURN(shape.key_dim, Size(json_, "linear_key_head_dim"));
    ASSIGN_OR_RETURN(shape.value_dim, Size(json_, "linear_value_head_dim"));
    ASSIGN_OR_RETURN(shape.taps, Size(json_, "linear_conv_kernel_dim"));
    if (config_.layers.back().attention.is_recurrent)
      return Unimplemented("a recurrent last layer is not supported");
    constexpr double kMostStateFloats = 1 << 28;
    if (shape.value_heads % shape.key_heads == 0 && shape.key_heads % config_.heads.kv_heads == 0 &&
        shape.key_dim % 8 == 0 && shape.value_dim % 8 == 0 &&
        shape.key_dim <= RecurrentShape::kMostKeyDim && shape.taps <= RecurrentShape::kMostTaps &&
        1.0 * config_.depth() * shape.value_heads * shape.key_dim * shape.value_dim <=
            kMostStateFloats)
      return absl::OkStatus();
    return Unimplemented(
        "recurrent layers with {} key heads of {} and {} value heads of {} are not supported",
        shape.key_heads, shape.key_dim, shape.value_heads, shape.value_dim);
  }

  void ReadScales() {
    const double head_dim = config_.heads.head_dim;
    Scales& scales = config_.scales;
    scales.embeddings = family_.scales_embeddings ? std::sqrt(config_.width)
                                                  : Get(own_, "embedding_multiplier", 1.0);
    scales.queries = Has(own_, "attention_multiplier")
                         ? Get(own_, "attention_multiplier", 1.0) * std::sqrt(head_dim)
                         : std::sqrt(head_dim / Get(own_, "query_pre_attn_scalar", head_dim));
    scales.residuals = Get(own_, "residual_multiplier", 1.0F);
    scales.logits = 1 / Get(own_, "logits_scaling", 1.0F);
    scales.logit_cap = Get(own_, "final_logit_softcapping", 0.0F);
    config_.norm_epsilon = Get(json_, "rms_norm_eps", 1e-6F);
    config_.norm_offset = family_.norms_add_one ? 1 : 0;
  }

  // transformers 4 writes rope_theta and rope_scaling. Version 5 puts both in rope_parameters, and
  // there may give each type of layer its own.
  Json RopeFields(bool slides) const {
    Json fields = Get(json_, "rope_scaling", Get(json_, "rope_parameters", Json::object()));
    const char* const type = slides ? "sliding_attention" : "full_attention";
    if (Has(fields, type)) return fields[type];
    if (slides && Has(own_, "rope_local_base_freq"))
      return {{"rope_theta", own_["rope_local_base_freq"]}};
    return fields;
  }

  absl::StatusOr<Rope> ReadRope(bool slides, int max_context) {
    const Json fields = RopeFields(slides);
    Rope rope;
    rope.share = Get(fields, "partial_rotary_factor", Get(json_, "partial_rotary_factor", 1.0));
    if (rope.share != 1 &&
        (!own_.contains("partial_rotary_factor") || rope.share <= 0 || rope.share > 1)) {
      return Unimplemented("a partial_rotary_factor of {} is not supported for {}", rope.share,
                           family_.name);
    }
    rope.theta = Get(fields, "rope_theta", Get(json_, "rope_theta", rope.theta));
    rope.original_context = Get(json_, "original_max_position_embeddings",
                                Get(fields, "original_max_position_embeddings", own_context_));
    rope.factor = Get(fields, "factor", static_cast<double>(own_context_) / rope.original_context);
    if (rope.theta <= 1 || rope.factor <= 0 || rope.original_context <= 1) {
      return InvalidArgument("RoPE needs a theta and a context above 1, and a positive factor");
    }
    const auto kind = Get(fields, "rope_type", Get<std::string>(fields, "type", "default"));
    if (kind == "linear") {
      rope.kind = Rope::Kind::kLinear;
    } else if (kind == "llama3") {
      rope.kind = Rope::Kind::kLlama3;
      rope.slow_turns = fields.at("low_freq_factor");
      rope.fast_turns = fields.at("high_freq_factor");
    } else if (kind == "longrope" || kind == "su") {
      RETURN_IF_ERROR(ReadLongRope(fields, max_context, rope));
    } else if (kind == "yarn") {
      ReadYarn(fields, rope);
    } else if (kind != "default") {
      return Unimplemented(
          "RoPE type \"{}\" is not supported: use default, linear, llama3, longrope or yarn", kind);
    }
    return rope;
  }

  // transformers changes the factors once a prompt is long, but a stored key must stay as it is. So
  // the context that is served decides, as in vLLM and llama.cpp.
  absl::Status ReadLongRope(const Json& fields, int max_context, Rope& rope) const {
    const bool is_long = (max_context > 0 ? std::min(max_context, own_context_) : own_context_) >
                         rope.original_context;
    rope.divisors = fields.at(is_long ? "long_factor" : "short_factor").get<std::vector<double>>();
    rope.amplitude =
        Get(fields, "attention_factor",
            std::sqrt(1 + std::log(std::max(rope.factor, 1.0)) / std::log(rope.original_context)));
    if (std::ssize(rope.divisors) == rope.Pairs(config_.heads.head_dim) &&
        std::ranges::all_of(rope.divisors, [](double divisor) { return divisor > 0; }))
      return absl::OkStatus();
    return InvalidArgument("longrope needs a positive factor for each pair of dimensions");
  }

  void ReadYarn(const Json& fields, Rope& rope) {
    rope.kind = Rope::Kind::kYarn;
    rope.slow_turns = Get(fields, "beta_slow", 1.0);
    rope.fast_turns = Get(fields, "beta_fast", 32.0);
    rope.whole_dimensions = Get(fields, "truncate", true);
    rope.amplitude = Get(
        fields, "attention_factor",
        YarnAmplitude(rope.factor, Get(fields, "mscale", 0.0), Get(fields, "mscale_all_dim", 0.0)));
    // Qwen's instructions add YaRN to a config and leave max_position_embeddings as it was.
    config_.context =
        std::clamp<double>(rope.factor * rope.original_context, own_context_, kLargestSize);
  }

  // Empty if the family's own fields decide.
  std::string TypeOf(int layer) const {
    return Has(json_, "layer_types") ? json_["layer_types"].at(layer).get<std::string>() : "";
  }

  bool IsRecurrent(int layer) const {
    if (!own_.contains("full_attention_interval")) return false;
    const std::string type = TypeOf(layer);
    return type.empty() ? !IsEvery(layer, "full_attention_interval") : type == "linear_attention";
  }

  absl::StatusOr<bool> Slides(int layer) const {
    const std::string type = TypeOf(layer);
    if (!type.empty() && type != "sliding_attention" && type != "full_attention")
      return Unimplemented("a layer of type \"{}\" is not supported", type);
    if (Get(own_, "sliding_window", 0) <= 0 || !Get(own_, "use_sliding_window", true)) return false;
    if (!type.empty()) return type == "sliding_attention";
    if (own_.contains("no_rope_layers")) return !HasRope(layer);
    return layer >= Get(own_, "max_window_layers", 0) && !IsEvery(layer, "sliding_window_pattern");
  }

  // Whether the layer is the last of a period that the field gives.
  bool IsEvery(int layer, const char* period) const {
    const int layers = Get(own_, period, 0);
    return layers > 0 && (layer + 1) % layers == 0;
  }

  bool HasRope(int layer) const {
    if (!Has(own_, "no_rope_layers")) return !IsEvery(layer, "no_rope_layer_interval");
    const Json& has = own_["no_rope_layers"].at(layer);
    return has != 0 && has != false;
  }

  absl::StatusOr<AttentionSpec> ReadAttention(int layer) const {
    if (IsRecurrent(layer)) return AttentionSpec{.is_recurrent = true};
    ASSIGN_OR_RETURN(const bool slides, Slides(layer));
    const int window = slides ? Get(own_, "sliding_window", 0) : 0;
    const bool biased = Get(own_, "attention_bias", false);
    return AttentionSpec{.window = window < config_.context ? window : 0,
                         .qkv_bias = biased || family_.always_qkv_bias,
                         .output_bias = biased && !family_.never_output_bias,
                         .head_norm = family_.head_norm,
                         .sinks = family_.is_gpt_oss,
                         .rope = !HasRope(layer) ? Rope{.share = 0}
                                 : slides        ? sliding_rope_
                                                 : full_rope_,
                         .is_gated = family_.gates_attention,
                         .slides = slides};
  }

  absl::StatusOr<FeedForwardSpec> ReadFeedForward(int layer) const {
    constexpr int kMostExperts = 1024;
    FeedForwardSpec spec{.bias = family_.is_gpt_oss || Get(own_, "mlp_bias", false)};
    const auto activation =
        Get(own_, "hidden_activation", Get<std::string>(json_, "hidden_act", "silu"));
    if (activation == "gelu_pytorch_tanh" || activation == "gelu_new") {
      spec.activation = Activation::kGelu;
    } else if (activation != "silu") {
      return Unimplemented("activation \"{}\" is not supported", activation);
    }
    if (family_.is_gpt_oss) spec.activation = Activation::kClampedSilu;
    const bool is_dense =
        !Has(own_, "num_local_experts") ||
        std::ranges::count(Get<std::vector<int>>(own_, "mlp_only_layers", {}), layer) > 0 ||
        (own_.contains("decoder_sparse_step") && !IsEvery(layer, "decoder_sparse_step"));
    ASSIGN_OR_RETURN(spec.width, Size(json_, !is_dense && own_.contains("moe_intermediate_size")
                                                 ? "moe_intermediate_size"
                                                 : "intermediate_size"));
    if (is_dense) return spec;
    ASSIGN_OR_RETURN(spec.experts, Size(own_, "num_local_experts"));
    ASSIGN_OR_RETURN(spec.chosen, Size(own_, "num_experts_per_tok"));
    if (own_.contains("shared_expert_intermediate_size")) {
      ASSIGN_OR_RETURN(spec.shared_width, Size(own_, "shared_expert_intermediate_size"));
    }
    spec.among_chosen = Get(own_, "norm_topk_prob", true);
    if (spec.chosen <= spec.experts && spec.experts <= kMostExperts &&
        int64_t{spec.experts} * std::max(spec.width, config_.width) <= kLargestSize)
      return spec;
    return InvalidArgument("cannot choose {} of {} experts of this size", spec.chosen,
                           spec.experts);
  }

  const Family& family_;
  Json own_;   // the family's fields
  Json json_;  // those and all others
  ModelConfig config_{.family = &family_};
  int own_context_ = 0;
  Rope full_rope_;
  Rope sliding_rope_;
};

void AddStopTokens(const Json& json, std::vector<TokenId>& tokens) {
  for (const Json& id : Get(json, "eos_token_id", Json::array())) tokens.push_back(id);
}

// The fields that vLLM takes. Like it, this does not read do_sample.
absl::Status ReadSampling(const Json& json, ModelConfig& config) {
  SamplingOptions& sampling = config.sampling;
  sampling.temperature = Get(json, "temperature", sampling.temperature);
  sampling.top_p = Get(json, "top_p", sampling.top_p);
  sampling.top_k = std::max(0, Get(json, "top_k", sampling.top_k));
  sampling.min_p = Get(json, "min_p", sampling.min_p);
  sampling.repetition_penalty = Get(json, "repetition_penalty", sampling.repetition_penalty);
  if (const int most = Get(json, "max_new_tokens", 0); most > 0) config.max_new_tokens = most;
  if (sampling.temperature >= 0 && sampling.min_p <= 1 && sampling.repetition_penalty > 0) {
    return absl::OkStatus();
  }
  return InvalidArgument("temperature, min_p or repetition_penalty is out of range");
}

}  // namespace

bool ModelConfig::slides() const {
  return std::ranges::any_of(layers, [](const LayerSpec& layer) { return layer.attention.slides; });
}

int ModelConfig::widest_window() const {
  int widest = 0;
  for (const LayerSpec& layer : layers) widest = std::max(widest, layer.attention.window);
  return widest;
}

int ModelConfig::KvLayersBefore(int layer) const {
  return std::count_if(layers.begin(), layers.begin() + layer,
                       [](const LayerSpec& spec) { return !spec.attention.is_recurrent; });
}

int ModelConfig::state_rows() const {
  if (!is_hybrid()) return 0;
  const size_t bytes =
      sizeof(float) * (depth() - kv().layers) * recurrent.key_heads * recurrent.state_floats();
  return (bytes + kv().token_bytes() - 1) / kv().token_bytes();
}

absl::StatusOr<ModelConfig> ParseModelConfig(const std::string& text, int max_context) try {
  const Json json = TextPart(Json::parse(text));
  ASSIGN_OR_RETURN(const Family* family, FindFamily(Get<std::string>(json, "model_type", "")));
  ASSIGN_OR_RETURN(ModelConfig config, ConfigReader(*family, json).Read(max_context));
  AddStopTokens(json, config.stop_tokens);
  return config;
} catch (const Json::exception& error) {
  return InvalidArgument("malformed: {}", error.what());
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& path, int max_context) {
  if (IsGguf(path)) return ReadGgufConfig(path, max_context);
  ASSIGN_OR_RETURN(const std::string text, ReadFile(path / "config.json"));
  auto config = ParseModelConfig(text, max_context);
  if (!config.ok()) return Annotate(config.status(), path / "config.json");
  const auto generation = path / "generation_config.json";
  if (!std::filesystem::exists(generation)) return config;
  ASSIGN_OR_RETURN(const std::string generation_text, ReadFile(generation));
  try {
    const Json json = Json::parse(generation_text);
    AddStopTokens(json, config->stop_tokens);
    RETURN_IF_ERROR(Annotate(ReadSampling(json, *config), generation));
  } catch (const Json::exception& error) {
    return InvalidArgument("{}: malformed: {}", generation.string(), error.what());
  }
  return config;
}

}  // namespace memshift
