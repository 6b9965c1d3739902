#include "core/model/config.h"

#include <algorithm>

#include "base/file.h"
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

absl::Status CheckSupported(const Json& json, const std::string& family) {
  if (family != "llama" && family != "mistral" && family != "qwen2" && family != "qwen3") {
    return Unimplemented("model type \"{}\" is not supported: use llama, mistral, qwen2 or qwen3",
                         family);
  }
  for (const std::string& name : Get<std::vector<std::string>>(json, "architectures", {})) {
    if (!name.ends_with("ForCausalLM"))
      return Unimplemented("architecture {} is not supported", name);
  }
  for (const char* name : {"quantization_config", "num_experts", "num_local_experts"}) {
    if (Has(json, name)) return Unimplemented("models with {} are not supported", name);
  }
  if (const auto activation = Get<std::string>(json, "hidden_act", "silu"); activation != "silu") {
    return Unimplemented("activation \"{}\" is not supported", activation);
  }
  return absl::OkStatus();
}

int WindowOf(const Json& json, const std::string& family, int layer) {
  constexpr int kDefaultWindow = 4096;
  if (family == "llama" || (json.contains("sliding_window") && !Has(json, "sliding_window")))
    return 0;
  const bool slides =
      family == "mistral" ||
      (Get(json, "use_sliding_window", false) &&
       (Has(json, "layer_types") ? json["layer_types"].at(layer) == "sliding_attention"
                                 : layer >= Get(json, "max_window_layers", 28)));
  return slides ? Get(json, "sliding_window", kDefaultWindow) : 0;
}

absl::Status ParseLayers(const Json& json, ModelConfig& config) {
  constexpr int kMostLayers = 4096;
  const std::string& family = config.family;
  ASSIGN_OR_RETURN(const int depth, Size(json, "num_hidden_layers"));
  if (depth > kMostLayers) return InvalidArgument("num_hidden_layers is over {}", kMostLayers);
  ASSIGN_OR_RETURN(const int inner, Size(json, "intermediate_size"));
  const bool biased =
      (family == "llama" || family == "qwen3") && Get(json, "attention_bias", false);
  for (int layer = 0; layer < depth; ++layer) {
    const int window = WindowOf(json, family, layer);
    if (window > 0 && window < config.context) {
      return Unimplemented(
          "a sliding window is not supported: pass --max-context {} to stay inside it", window);
    }
    config.layers.push_back(
        {.attention = {.window = window,
                       .qkv_bias = biased || family == "qwen2",
                       .output_bias = biased,
                       .head_norm = family == "qwen3"},
         .feed_forward = {.width = inner,
                          .bias = family == "llama" && Get(json, "mlp_bias", false)}});
  }
  return absl::OkStatus();
}

// transformers 4 writes rope_theta and rope_scaling; version 5 puts both in rope_parameters.
absl::Status ParseRope(const Json& json, ModelConfig& config) {
  const Json fields = Get(json, "rope_scaling", Get(json, "rope_parameters", Json::object()));
  if (Get(fields, "partial_rotary_factor", Get(json, "partial_rotary_factor", 1.0)) != 1) {
    return Unimplemented("partial_rotary_factor is not supported");
  }
  Rope& rope = config.rope;
  rope.theta = Get(fields, "rope_theta", Get(json, "rope_theta", rope.theta));
  rope.original_context = Get(json, "original_max_position_embeddings",
                              Get(fields, "original_max_position_embeddings", config.context));
  rope.factor = Get(fields, "factor", static_cast<double>(config.context) / rope.original_context);
  const auto kind = Get(fields, "rope_type", Get<std::string>(fields, "type", "default"));
  if (kind == "linear") {
    rope.kind = Rope::Kind::kLinear;
  } else if (kind == "llama3") {
    rope.kind = Rope::Kind::kLlama3;
    rope.slow_turns = fields.at("low_freq_factor");
    rope.fast_turns = fields.at("high_freq_factor");
  } else if (kind == "yarn") {
    rope.kind = Rope::Kind::kYarn;
    rope.slow_turns = Get(fields, "beta_slow", 1.0);
    rope.fast_turns = Get(fields, "beta_fast", 32.0);
    rope.whole_dimensions = Get(fields, "truncate", true);
    rope.amplitude = Get(
        fields, "attention_factor",
        YarnAmplitude(rope.factor, Get(fields, "mscale", 0.0), Get(fields, "mscale_all_dim", 0.0)));
    // Qwen's instructions add YaRN to a config and leave max_position_embeddings as it was.
    config.context =
        std::clamp<double>(rope.factor * rope.original_context, config.context, kLargestSize);
  } else if (kind != "default") {
    return Unimplemented("RoPE type \"{}\" is not supported: use default, linear, llama3 or yarn",
                         kind);
  }
  if (rope.theta <= 1 || rope.factor <= 0 || rope.original_context <= 0) {
    return InvalidArgument("RoPE needs a theta above 1, and a positive factor and context");
  }
  return absl::OkStatus();
}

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

absl::StatusOr<ModelConfig> ParseModelConfig(const std::string& text, int max_context) try {
  const Json json = Json::parse(text);
  const auto family = Get<std::string>(json, "model_type", "");
  RETURN_IF_ERROR(CheckSupported(json, family));

  ModelConfig config{.family = family};
  HeadShape& heads = config.heads;
  ASSIGN_OR_RETURN(config.width, Size(json, "hidden_size"));
  ASSIGN_OR_RETURN(config.vocabulary, Size(json, "vocab_size"));
  ASSIGN_OR_RETURN(config.context, Size(json, "max_position_embeddings"));
  ASSIGN_OR_RETURN(heads.query_heads, Size(json, "num_attention_heads"));
  ASSIGN_OR_RETURN(heads.kv_heads, Size(json, "num_key_value_heads", heads.query_heads));
  ASSIGN_OR_RETURN(
      heads.head_dim,
      Size(json, "head_dim", family == "qwen3" ? 128 : config.width / heads.query_heads));
  if (heads.query_heads % heads.kv_heads != 0 ||
      int64_t{heads.query_heads} * heads.head_dim > kLargestSize) {
    return InvalidArgument("{} query heads of {} do not fit {} KV heads", heads.query_heads,
                           heads.head_dim, heads.kv_heads);
  }
  if (heads.head_dim % 8 != 0) {
    return Unimplemented("head_dim {} is not supported: use a multiple of 8", heads.head_dim);
  }
  config.norm_epsilon = Get(json, "rms_norm_eps", 1e-6F);
  config.tied_embeddings = Get(json, "tie_word_embeddings", false);
  AddStopTokens(json, config.stop_tokens);
  RETURN_IF_ERROR(ParseRope(json, config));

  if (max_context > 0) config.context = std::min(config.context, max_context);
  RETURN_IF_ERROR(ParseLayers(json, config));
  return config;
} catch (const Json::exception& error) {
  return InvalidArgument("malformed: {}", error.what());
}

absl::StatusOr<ModelConfig> ReadModelConfig(const std::filesystem::path& folder, int max_context) {
  ASSIGN_OR_RETURN(const std::string text, ReadFile(folder / "config.json"));
  auto config = ParseModelConfig(text, max_context);
  if (!config.ok()) return Annotate(config.status(), folder / "config.json");
  const auto generation = folder / "generation_config.json";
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
