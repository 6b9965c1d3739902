#include "services/worker/api/request_fields.h"

#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "proto/limits.h"

namespace memshift {
namespace {

constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
// The room that a session leaves for an answer with no limit of its own.
constexpr int kUsualAnswerTokens = 1024;
constexpr double kMostScore = 1e30;

void ReadSampling(JsonFields& fields, SamplingOptions& sampling) {
  sampling.temperature = fields.Number("temperature", 0, 2).value_or(sampling.temperature);
  sampling.top_p = fields.Number("top_p", 0, 1).value_or(sampling.top_p);
  const auto seed = fields.Integer("seed", INT64_MIN, INT64_MAX);
  sampling.seed = seed ? *seed : absl::BitGen()();
  sampling.frequency_penalty = fields.Number("frequency_penalty", -2, 2).value_or(0);
  sampling.presence_penalty = fields.Number("presence_penalty", -2, 2).value_or(0);
  sampling.top_k =
      std::max<int>(fields.Integer("top_k", -1, INT32_MAX).value_or(sampling.top_k), 0);
  sampling.min_p = fields.Number("min_p", 0, 1).value_or(sampling.min_p);
  sampling.repetition_penalty =
      fields.Number("repetition_penalty", 0.01, 2).value_or(sampling.repetition_penalty);
}

void ReadBias(JsonFields& fields, int vocabulary, SamplingOptions& sampling) {
  const OrderedJson* biases = fields.Any("logit_bias");
  if (biases == nullptr) return;
  for (const auto& [name, bias] : biases->items()) {
    TokenId token = 0;
    if (!biases->is_object() || !absl::SimpleAtoi(name, &token) || token < 0 ||
        token >= vocabulary || !bias.is_number() || bias < -100 || bias > 100) {
      return fields.Refuse("logit_bias", "must map the model's token ids to -100 to 100");
    }
    sampling.logit_bias[token] = bias;
  }
}

void ReadSession(JsonFields& fields, ChatRequest& request) {
  const auto id = fields.Text("session");
  const auto budget = fields.Integer("kv_budget", 1, INT32_MAX);
  const auto retention = fields.Text("retention");
  if (!id) {
    if (budget || retention) fields.Refuse(budget ? "kv_budget" : "retention", "needs a session");
    return;
  }
  if (id->empty() || id->size() > kMaxNameBytes) {
    fields.Refuse("session", fmt::format("must have 1 to {} bytes", kMaxNameBytes));
  }
  v1::SessionOptions& session = *request.prefill.mutable_session();
  session.set_id(*id);
  session.set_answer_tokens(request.max_tokens.value_or(kUsualAnswerTokens));
  session.set_kv_budget(budget.value_or(0));
  session.set_retention(retention.value_or(""));
}

void ReadReuse(JsonFields& fields, ChatRequest& request) {
  v1::ReuseOptions& reuse = *request.prefill.mutable_reuse();
  const std::string mode = fields.Text("mode").value_or("repair");
  if (mode == "full") {
    reuse.set_mode(v1::MODE_FULL);
  } else if (mode == "exact") {
    reuse.set_mode(v1::MODE_EXACT);
  } else if (mode != "repair") {
    fields.Refuse("mode", "must be full, exact or repair");
  }
  reuse.set_method(fields.Text("method").value_or(""));
  if (const auto ratio = fields.Number("recompute", 0, 1)) reuse.set_recompute(*ratio);
  if (const auto detect = fields.Switch("detect"))
    request.prefill.mutable_prompt()->set_detect(*detect);
  ReadSession(fields, request);
}

// vLLM's other fields: those that leave the answer alone, and those that do at these values.
void AllowVllmsDefaults(JsonFields& fields) {
  fields.Ignore({"request_id", "priority", "length_penalty", "spaces_between_special_tokens",
                 "mm_processor_kwargs", "guided_decoding_backend", "cache_prompt"});
  for (const char* name : {"ignore_eos", "use_beam_search", "include_stop_str_in_output",
                           "return_token_ids", "return_tokens_as_token_ids"}) {
    fields.AllowOnly(name, false);
  }
  for (const char* name : {"stop_token_ids", "bad_words"})
    fields.AllowOnly(name, OrderedJson::array());
  fields.AllowOnly("min_tokens", 0);
  fields.AllowOnly("skip_special_tokens", true);
  if (fields.Any("cache_salt") != nullptr) {
    fields.Refuse("cache_salt", "is not supported: the request's user keeps its caches apart");
  }
}

v1::Part ReadTextPart(JsonFields& fields) {
  v1::Part part;
  fields.Object("memory", [&](JsonFields& reference) {
    part.mutable_memory()->set_id(reference.Text("id").value_or(""));
    part.mutable_memory()->set_space(reference.Text("space").value_or(""));
    if (const auto score = reference.Number("score", -kMostScore, kMostScore)) {
      part.mutable_memory()->set_score(*score);
    }
  });
  if (auto text = fields.Text(fields.json().contains("refusal") ? "refusal" : "text")) {
    part.set_text(*std::move(text));
  } else if (part.memory().id().empty()) {
    fields.Refuse("text", "is missing, and no memory id stands in for it");
  }
  return part;
}

}  // namespace

void ReadDecoding(JsonFields& fields, const ServedModel& model,
                  std::initializer_list<std::string_view> limits, ChatRequest& request) {
  request.sampling = model.sampling;
  ReadSampling(fields, request.sampling);
  ReadBias(fields, model.vocabulary, request.sampling);
  if (!request.max_tokens) request.max_tokens = model.max_tokens;
  for (const std::string_view name : limits) {
    if (const auto limit = fields.Integer(name, 1, INT32_MAX)) request.max_tokens = *limit;
  }
  request.stream = fields.Switch("stream").value_or(false);
  fields.Object("memshift", [&](JsonFields& own) { ReadReuse(own, request); });
  fields.Ignore({"model", "metadata", "service_tier", "safety_identifier", "prompt_cache_key",
                 "prompt_cache_retention", "prompt_cache_options", "cache_control"});
  AllowVllmsDefaults(fields);
}

void ReadStops(JsonFields& fields, std::string_view name, ChatRequest& request) {
  const OrderedJson* stops = fields.Any(name);
  if (stops == nullptr) return;
  // A lone string iterates as a list of one.
  for (const OrderedJson& stop : *stops) {
    if (stops->is_object() || stops->size() > kMaxStops || !stop.is_string() ||
        stop.get_ref<const std::string&>().size() > kMaxStopBytes) {
      return fields.Refuse(name, fmt::format("must be up to {} strings of up to {} bytes",
                                             kMaxStops, kMaxStopBytes));
    }
    if (std::string text = stop; !text.empty()) request.stop.push_back(std::move(text));
  }
}

void ReadTemplateVariables(JsonFields& fields, const Thinking& thinking, ChatRequest& request) {
  const OrderedJson* given = fields.Any("chat_template_kwargs");
  OrderedJson variables = given != nullptr ? *given : OrderedJson::object();
  if (!variables.is_object()) return fields.Refuse("chat_template_kwargs", "must be a JSON object");
  if (DumpInOrder(variables).size() > kMostVariableBytes) {
    return fields.Refuse("chat_template_kwargs",
                         fmt::format("has over {} bytes", kMostVariableBytes));
  }
  if (thinking.effort) variables.emplace("reasoning_effort", OrderedJson(*thinking.effort));
  // Templates know the switch by one of these two names.
  if (thinking.enabled || thinking.effort) {
    const OrderedJson enabled = thinking.enabled.value_or(thinking.effort != "none");
    const OrderedJson chosen =
        variables.value("enable_thinking", variables.value("thinking", enabled));
    for (const char* name : {"enable_thinking", "thinking"})
      variables.emplace(name, OrderedJson(chosen));
  }
  if (!variables.empty()) request.chat().set_template_variables(DumpInOrder(variables));
}

void ReadContent(JsonFields& fields, std::string_view name, v1::ChatMessage& message,
                 absl::FunctionRef<bool(const std::string&, JsonFields&)> read_other) {
  const OrderedJson* content = fields.Any(name);
  if (content == nullptr) return;
  if (content->is_string()) {
    v1::Part part;
    part.set_text(content->get_ref<const std::string&>());
    return AddPart(std::move(part), message);
  }
  if (!content->is_array()) return fields.Refuse(name, "must be a string or a list of parts");
  fields.Objects(name, [&](JsonFields& part) {
    part.IgnoreOthers();
    const std::string type = part.Text("type").value_or("text");
    if (type == "text" || type == "input_text" || type == "output_text" || type == "refusal") {
      AddPart(ReadTextPart(part), message);
    } else if (!read_other(type, part)) {
      part.Refuse("type", fmt::format("is {:.32}, and this model takes only text", type));
    }
  });
}

void AddPart(v1::Part part, v1::ChatMessage& message) {
  if (!part.has_memory() && !message.parts().empty() && !message.parts().rbegin()->has_memory()) {
    AppendPlainPart(part.text(), *message.mutable_parts()->rbegin()->mutable_text());
  } else {
    *message.add_parts() = std::move(part);
  }
}

void ReadSpeaker(JsonFields& fields, v1::ChatMessage& message) {
  const std::string role = fields.Text("role").value_or("");
  message.set_role(role == "developer" ? "system" : role);
  if (!IsStandardRole(message.role())) {
    fields.Refuse("role", "must be system, developer, user, assistant or tool");
  }
  if (role != "assistant" && fields.Any("content") == nullptr)
    fields.Refuse("content", "is missing");
  message.set_shared(fields.Switch("shared").value_or(false));
  message.set_pinned(fields.Switch("pinned").value_or(false));
}

std::string ReadArguments(JsonFields& fields, std::string_view name) {
  const OrderedJson* arguments = fields.Any(name);
  if (arguments == nullptr || IsEmptyString(*arguments)) return "{}";
  return arguments->is_string() ? arguments->get<std::string>() : DumpInOrder(*arguments);
}

}  // namespace memshift
