#include "services/worker/api/chat_request.h"

#include "absl/random/random.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "proto/limits.h"
#include "services/worker/api/format_fields.h"
#include "services/worker/api/message_fields.h"

namespace memshift {
namespace {

using nlohmann::json;

constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;
// A prompt's text may have this many bytes for each token of the context, which is four times the
// usual. A pruned session may be far longer than the context, and so the limit has a floor.
constexpr size_t kRoomyTokenBytes = 16;
constexpr size_t kLeastTextLimit = 6 << 20;
// The room that a session leaves for an answer with no limit of its own.
constexpr int kUsualAnswerTokens = 1024;

class ChatReader {
 public:
  explicit ChatReader(const ChatAbilities& abilities) : abilities_(abilities) {}

  absl::StatusOr<ChatRequest> Read(const json& body, std::string_view text) {
    ReadBody(body, text);
    RETURN_IF_ERROR(status_);
    return std::move(request_);
  }

 private:
  void ReadBody(const json& body, std::string_view text) {
    JsonFields fields(body, "", status_);
    request_.prefill.mutable_prompt()->set_user(fields.Text("user").value_or(""));
    ReadMessageFields(fields, status_, *request_.prefill.mutable_prompt()->mutable_chat());
    ReadFormatFields(fields, text, abilities_, request_);
    ReadSampling(fields);
    ReadBias(fields);
    ReadLogprobs(fields);
    ReadStops(fields);
    request_.stream = fields.Switch("stream").value_or(false);
    if (const json* object = fields.Any("stream_options")) {
      JsonFields options(*object, "stream_options", status_);
      request_.include_usage = options.Switch("include_usage").value_or(false);
      options.Switch("include_obfuscation");
    }
    if (const json* object = fields.Any("memshift")) ReadReuse(*object);
    AllowWithoutEffect(fields);
  }

  void ReadSampling(JsonFields& fields) {
    SamplingOptions& sampling = request_.sampling = abilities_.sampling;
    request_.max_tokens = abilities_.max_tokens;
    sampling.temperature = fields.Number("temperature", 0, 2).value_or(sampling.temperature);
    sampling.top_p = fields.Number("top_p", 0, 1).value_or(sampling.top_p);
    const auto seed = fields.Integer("seed", INT64_MIN, INT64_MAX);
    sampling.seed = seed ? *seed : absl::BitGen()();
    for (const char* name : {"max_tokens", "max_completion_tokens"}) {
      if (const auto limit = fields.Integer(name, 1, INT32_MAX)) request_.max_tokens = *limit;
    }
    sampling.frequency_penalty = fields.Number("frequency_penalty", -2, 2).value_or(0);
    sampling.presence_penalty = fields.Number("presence_penalty", -2, 2).value_or(0);
    sampling.top_k =
        std::max<int>(fields.Integer("top_k", -1, INT32_MAX).value_or(sampling.top_k), 0);
    sampling.min_p = fields.Number("min_p", 0, 1).value_or(sampling.min_p);
    sampling.repetition_penalty =
        fields.Number("repetition_penalty", 0.01, 2).value_or(sampling.repetition_penalty);
  }

  void ReadBias(JsonFields& fields) {
    const json* biases = fields.Any("logit_bias");
    if (biases == nullptr) return;
    for (const auto& [name, bias] : biases->items()) {
      TokenId token = 0;
      if (!biases->is_object() || !absl::SimpleAtoi(name, &token) || token < 0 ||
          token >= abilities_.vocabulary || !bias.is_number() || bias < -100 || bias > 100) {
        return fields.Refuse("logit_bias", "must map the model's token ids to -100 to 100");
      }
      request_.sampling.logit_bias[token] = bias;
    }
  }

  void ReadLogprobs(JsonFields& fields) {
    const int top = fields.Integer("top_logprobs", 0, kMostTopLogprobs).value_or(0);
    if (fields.Switch("logprobs").value_or(false)) {
      request_.top_logprobs = top;
    } else if (top > 0) {
      fields.Refuse("top_logprobs", "needs logprobs to be true");
    }
  }

  void ReadStops(JsonFields& fields) {
    const json* stops = fields.Any("stop");
    if (stops == nullptr) return;
    // A lone string iterates as a list of one.
    for (const json& stop : *stops) {
      if (stops->is_object() || stops->size() > kMaxStops || !stop.is_string() ||
          stop.get_ref<const std::string&>().size() > kMaxStopBytes) {
        return fields.Refuse("stop", fmt::format("must be up to {} strings of up to {} bytes",
                                                 kMaxStops, kMaxStopBytes));
      }
      if (std::string text = stop; !text.empty()) request_.stop.push_back(std::move(text));
    }
  }

  void ReadReuse(const json& object) {
    JsonFields fields(object, "memshift", status_);
    v1::ReuseOptions& reuse = *request_.prefill.mutable_reuse();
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
      request_.prefill.mutable_prompt()->set_detect(*detect);
    ReadSession(fields);
  }

  void ReadSession(JsonFields& fields) {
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
    v1::SessionOptions& session = *request_.prefill.mutable_session();
    session.set_id(*id);
    session.set_answer_tokens(request_.max_tokens.value_or(kUsualAnswerTokens));
    session.set_kv_budget(budget.value_or(0));
    session.set_retention(retention.value_or(""));
  }

  // Fields that do not bear on the answer, and values that ask for nothing.
  static void AllowWithoutEffect(JsonFields& fields) {
    for (const char* name : {"model", "metadata", "store", "service_tier", "safety_identifier",
                             "prompt_cache_key", "prompt_cache_retention"}) {
      fields.Any(name);
    }
    fields.AllowOnly("n", 1);
    fields.AllowOnly("modalities", json::array({"text"}));
  }

  const ChatAbilities abilities_;
  ChatRequest request_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body,
                                             const ChatAbilities& abilities) {
  const size_t most_bytes = std::max(kRoomyTokenBytes * abilities.context, kLeastTextLimit);
  ASSIGN_OR_RETURN(const json document, ParseJson(body, most_bytes));
  return ChatReader(abilities).Read(document, body);
}

}  // namespace memshift
