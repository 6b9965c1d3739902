#include "services/worker/chat_request.h"

#include <algorithm>

#include "absl/random/random.h"
#include "base/status.h"
#include "core/text/ordered_json.h"
#include "proto/limits.h"
#include "services/worker/json_fields.h"

namespace memshift {
namespace {

using nlohmann::json;

constexpr size_t kMaxStops = 16;
constexpr size_t kMaxStopBytes = 256;

class ChatReader {
 public:
  absl::StatusOr<ChatRequest> Read(const json& body, std::string_view text) {
    ReadBody(body, text);
    RETURN_IF_ERROR(status_);
    return std::move(request_);
  }

 private:
  void ReadBody(const json& body, std::string_view text) {
    JsonFields fields(body, "", status_);
    request_.prefill.mutable_prompt()->set_user(fields.Text("user").value_or(""));
    ReadMessages(fields);
    ReadTools(fields, text);
    ReadSampling(fields);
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

  void ReadMessages(JsonFields& fields) {
    const json* messages = fields.Any("messages");
    if (messages == nullptr || !messages->is_array() || messages->empty()) {
      return fields.Refuse("messages", "must be a list of at least one message");
    }
    for (size_t i = 0; i < messages->size() && status_.ok(); ++i) {
      ReadMessage((*messages)[i], fmt::format("messages[{}]", i));
    }
  }

  void ReadMessage(const json& object, const std::string& place) {
    JsonFields fields(object, place, status_);
    v1::ChatMessage& message = *request_.prefill.mutable_prompt()->mutable_chat()->add_messages();
    const std::string role = fields.Text("role").value_or("");
    message.set_role(role == "developer" ? "system" : role);
    if (message.role() != "system" && role != "user" && role != "assistant" && role != "tool") {
      fields.Refuse("role", "must be system, developer, user, assistant or tool");
    }
    // Clients send these back as they got them.
    for (const char* name : {"name", "refusal", "annotations"}) fields.Any(name);
    AllowOnly(fields, "function_call", nullptr);
    message.set_tool_call_id(fields.Text("tool_call_id").value_or(""));
    message.set_pinned(fields.Switch("pinned").value_or(false));
    if (const json* calls = fields.Any("tool_calls")) {
      if (!calls->is_array()) return fields.Refuse("tool_calls", "must be a list");
      for (size_t i = 0; i < calls->size() && status_.ok(); ++i) {
        ReadCall((*calls)[i], fmt::format("{}.tool_calls[{}]", place, i),
                 *message.add_tool_calls());
      }
    }

    const json* content = fields.Any("content");
    if (content == nullptr) {
      if (role != "assistant") fields.Refuse("content", "is missing");
    } else if (content->is_string()) {
      message.add_parts()->set_text(content->get_ref<const std::string&>());
    } else if (content->is_array()) {
      for (size_t i = 0; i < content->size() && status_.ok(); ++i) {
        ReadPart((*content)[i], fmt::format("{}.content[{}]", place, i), *message.add_parts());
      }
    } else {
      fields.Refuse("content", "must be a string or a list of parts");
    }
  }

  void ReadCall(const json& object, const std::string& place, v1::ToolCall& call) {
    JsonFields fields(object, place, status_);
    fields.Any("index");
    AllowOnly(fields, "type", "function");
    call.set_id(fields.Text("id").value_or(""));
    const json* function = fields.Any("function");
    if (function == nullptr) return fields.Refuse("function", "is missing");
    JsonFields called(*function, fields.Place("function"), status_);
    call.set_name(called.Text("name").value_or(""));
    if (call.name().empty()) called.Refuse("name", "is missing");
    const json* arguments = called.Any("arguments");
    call.set_arguments(arguments == nullptr     ? "{}"
                       : arguments->is_string() ? arguments->get<std::string>()
                                                : arguments->dump());
  }

  // They are read from `text` again, since a prompt shows their fields in the client's order.
  void ReadTools(JsonFields& fields, std::string_view text) {
    if (const json* choice = fields.Any("tool_choice");
        choice != nullptr && *choice != "auto" && *choice != "none") {
      fields.Refuse("tool_choice", "must be auto or none");
    }
    const json* tools = fields.Any("tools");
    if (tools == nullptr) return;
    const auto named = [](const json& tool) {
      return tool.contains(json::json_pointer("/function/name"));
    };
    if (!tools->is_array() || !std::ranges::all_of(*tools, named)) {
      return fields.Refuse("tools", "must be a list of functions, each with a name");
    }
    const auto body = ParseInOrder(text, "tools");
    if (!body) {
      return fields.Refuse("tools",
                           fmt::format("nests over {} deep, or has an object of over {} fields",
                                       kMostOrderedDepth, kMostOrderedFields));
    }
    for (const auto& tool : body->at("tools")) {
      request_.prefill.mutable_prompt()->mutable_chat()->add_tools(tool.dump());
    }
  }

  void ReadPart(const json& object, const std::string& place, v1::Part& part) {
    JsonFields fields(object, place, status_);
    if (fields.Text("type").value_or("text") != "text") fields.Refuse("type", "must be \"text\"");
    fields.Any("cache_control");
    if (const json* memory = fields.Any("memory")) {
      JsonFields reference(*memory, fields.Place("memory"), status_);
      part.mutable_memory()->set_id(reference.Text("id").value_or(""));
      part.mutable_memory()->set_space(reference.Text("space").value_or(""));
    }
    if (auto text = fields.Text("text")) {
      part.set_text(*std::move(text));
    } else if (part.memory().id().empty()) {
      fields.Refuse("text", "is missing, and no memory id stands in for it");
    }
  }

  void ReadSampling(JsonFields& fields) {
    SamplingOptions& sampling = request_.sampling;
    sampling.temperature = fields.Number("temperature", 0, 2).value_or(sampling.temperature);
    sampling.top_p = fields.Number("top_p", 0, 1).value_or(sampling.top_p);
    const auto seed = fields.Integer("seed", INT64_MIN, INT64_MAX);
    sampling.seed = seed ? *seed : absl::BitGen()();
    for (const char* name : {"max_tokens", "max_completion_tokens"}) {
      if (const auto limit = fields.Integer(name, 1, INT32_MAX)) request_.max_tokens = *limit;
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
    session.set_kv_budget(budget.value_or(0));
    session.set_retention(retention.value_or(""));
  }

  // Fields that do not bear on the answer, and values that ask for nothing.
  static void AllowWithoutEffect(JsonFields& fields) {
    for (const char* name : {"model", "metadata", "store", "service_tier", "safety_identifier",
                             "prompt_cache_key", "parallel_tool_calls"}) {
      fields.Any(name);
    }
    AllowOnly(fields, "n", 1);
    AllowOnly(fields, "frequency_penalty", 0);
    AllowOnly(fields, "presence_penalty", 0);
    AllowOnly(fields, "logit_bias", json::object());
    AllowOnly(fields, "logprobs", false);
    AllowOnly(fields, "response_format", {{"type", "text"}});
  }

  static void AllowOnly(JsonFields& fields, const char* name, const json& neutral) {
    if (const json* value = fields.Any(name); value != nullptr && *value != neutral) {
      fields.Refuse(name, "is not supported, other than as " + neutral.dump());
    }
  }

  ChatRequest request_;
  absl::Status status_;
};

}  // namespace

absl::StatusOr<ChatRequest> ParseChatRequest(std::string_view body) {
  ASSIGN_OR_RETURN(const json document, ParseJson(body));
  return ChatReader().Read(document, body);
}

}  // namespace memshift
