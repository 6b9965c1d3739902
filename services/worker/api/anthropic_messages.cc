// POST /v1/messages
#include "absl/strings/cord.h"
#include "services/common/http_errors.h"
#include "services/worker/api/answer_shape.h"
#include "services/worker/api/reply_parts.h"

namespace memshift {
namespace {

// A result is a message of its own, before the rest of the message that holds it.
void ReadResultBlock(JsonFields& block, v1::Chat& chat) {
  v1::ChatMessage& result = *chat.add_messages();
  result.set_role("tool");
  result.set_tool_call_id(block.NeededText("tool_use_id"));
  if (block.Switch("is_error") == true) result.add_parts()->set_text("Error: ");
  ReadContent(block, "content", result);
}

void ReadAnthropicMessage(JsonFields& fields, v1::Chat& chat) {
  fields.IgnoreOthers();
  v1::ChatMessage message;
  ReadSpeaker(fields, message);
  const int before = chat.messages_size();
  ReadContent(fields, "content", message, [&](const std::string& type, JsonFields& block) {
    if (type == "tool_result") {
      ReadResultBlock(block, chat);
    } else if (type == "tool_use") {
      v1::ToolCall& call = *message.add_tool_calls();
      call.set_id(block.NeededText("id"));
      call.set_name(block.NeededText("name"));
      call.set_arguments(ReadArguments(block, "input"));
    } else if (type == "thinking") {
      *message.mutable_reasoning() += block.Text("thinking").value_or("");
    } else {
      return type == "redacted_thinking";
    }
    return true;
  });
  for (int i = before; i < chat.messages_size(); ++i)
    chat.mutable_messages(i)->set_pinned(message.pinned());
  if (chat.messages_size() == before || !message.parts().empty())
    *chat.add_messages() = std::move(message);
}

void ReadAnthropicChoice(JsonFields& fields, AnswerShape& shape) {
  const std::string type = fields.Text("type").value_or("");
  shape.parallel = !fields.Switch("disable_parallel_tool_use").value_or(false);
  shape.choice = type == "any" || type == "tool" ? "required" : type;
  if (type == "tool") shape.allowed = {{fields.NeededText("name")}};
  if (shape.choice != "auto" && shape.choice != "none" && shape.choice != "required") {
    fields.Refuse("type", "must be auto, any, tool or none");
  }
}

class AnthropicMessages final : public Protocol {
 public:
  using Protocol::Protocol;

  std::string UserOf(const OrderedJson& body) const override {
    const OrderedJson& user = FieldOf(FieldOf(body, "metadata"), "user_id");
    return user.is_string() ? user.get<std::string>() : Protocol::UserOf(body);
  }

  std::string Whole(const Answers& answers) override {
    const AnswerReport& report = answers.front().report();
    OrderedJson message = Envelope(report);
    for (const AnswerBlock& block : Settled(answers.front().blocks())) {
      if (Shows(block)) message["content"].push_back(BlockOf(block, block.text));
    }
    message.update(Ending(report));
    message["memshift"] = ReuseReport(report);
    return DumpInOrder(message);
  }

  std::string End(const Answers& answers) override {
    const AnswerReport& report = answers.front().report();
    Send("message_delta",
         {{"delta", Ending(report)}, {"usage", Usage(report)}, {"memshift", ReuseReport(report)}});
    Send("message_stop", OrderedJson::object());
    return TakeEvents();
  }

  std::string Failure(const absl::Status& status) override {
    return "event: error\ndata: " + AnthropicErrorBody(status) + "\n\n";
  }

 protected:
  void ReadFields(JsonFields& fields, ChatRequest& request) override {
    if (fields.Any("thread") != nullptr) {
      absl::Status refusal = FieldError("thread", "is not supported: send the whole conversation");
      // On this code, Anthropic's client does just that.
      refusal.SetPayload(kDetailPayload, absl::Cord("thread_unsupported_request"));
      return fields.Fail(refusal);
    }
    v1::ChatMessage system;
    system.set_role("system");
    ReadContent(fields, "system", system);
    if (!system.parts().empty()) *request.chat().add_messages() = std::move(system);
    fields.Objects("messages",
                   [&](JsonFields& message) { ReadAnthropicMessage(message, request.chat()); });
    if (FieldOf(fields.json(), "messages").empty())
      fields.Refuse("messages", "must be a list of at least one message");
    fields.Object("metadata", [](JsonFields& metadata) {
      metadata.Text("user_id");
      metadata.IgnoreOthers();
    });
    ReadDecoding(fields, model_, {"max_tokens"}, request);
    ReadStops(fields, "stop_sequences", request);
    // Context management only trims what the client has sent, to save it tokens.
    fields.Ignore({"speed", "inference_geo", "diagnostics", "context_management", "workspace_id",
                   "user_profile_id", "billing_policy", "fallbacks", "server_timeout_minutes"});

    AnswerShape shape;
    Thinking thinking{.enabled = false};
    const auto read_format = [&](JsonFields& format) { shape.ReadFormat(format); };
    fields.Object("thinking", [&](JsonFields& own) {
      thinking.enabled = own.NeededText("type") != "disabled";
      shows_thoughts_ = *thinking.enabled && own.Text("display") != "omitted";
      own.IgnoreOthers();
    });
    fields.Object("output_config", [&](JsonFields& config) {
      thinking.effort = config.Text("effort");
      config.Object("format", read_format);
    });
    fields.Object("output_format", read_format);
    ReadTemplateVariables(fields, thinking, request);
    fields.Objects("tools", [&](JsonFields& tool) {
      tool.AllowOnly("type", "custom");
      shape.AddFlatTool(tool, "input_schema");
    });
    fields.Object("tool_choice", [&](JsonFields& choice) { ReadAnthropicChoice(choice, shape); });
    shape.Apply(fields, model_.format, request);
  }

  void BeginAnswer(const Answer& answer) override {
    Send("message_start", {{"message", Envelope(answer.report())}});
  }

  void OpenBlock(const AnswerBlock& block) override {
    if (Shows(block))
      Send("content_block_start", {{"index", index_}, {"content_block", BlockOf(block, "")}});
  }

  void AddText(const AnswerBlock& block, std::string_view text) override {
    if (!Shows(block)) return;
    const auto [type, field] = block.is_call() ? std::pair("input_json_delta", "partial_json")
                               : block.kind == AnswerBlock::Kind::kText
                                   ? std::pair("text_delta", "text")
                                   : std::pair("thinking_delta", "thinking");
    Send("content_block_delta", {{"index", index_}, {"delta", {{"type", type}, {field, text}}}});
  }

  void CloseBlock(const AnswerBlock& block) override {
    if (Shows(block)) Send("content_block_stop", {{"index", index_++}});
  }

 private:
  // A client that has not asked for thoughts takes the first block for the answer.
  bool Shows(const AnswerBlock& block) const {
    return shows_thoughts_ || block.kind != AnswerBlock::Kind::kThought;
  }

  void Send(const char* type, const OrderedJson& fields) {
    OrderedJson event{{"type", type}};
    event.update(fields);
    Emit(event, type);
  }

  // Clients send back only a thought that has a signature. Nothing checks it.
  static OrderedJson BlockOf(const AnswerBlock& block, const std::string& text) {
    if (block.is_call()) {
      return {{"type", "tool_use"},
              {"id", block.id},
              {"name", block.name},
              {"input", Verbatim(text.empty() ? "{}" : text)}};
    }
    if (block.kind == AnswerBlock::Kind::kText) return {{"type", "text"}, {"text", text}};
    return {{"type", "thinking"}, {"thinking", text}, {"signature", block.id}};
  }

  OrderedJson Envelope(const AnswerReport& report) const {
    return {{"id", "msg_" + id_},
            {"type", "message"},
            {"role", "assistant"},
            {"model", model_.name},
            {"content", OrderedJson::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr},
            {"usage", Usage(report)}};
  }

  // Cached tokens are not among the input's here.
  static OrderedJson Usage(const AnswerReport& report) {
    const int cached = report.CachedTokens();
    return {{"input_tokens", report.prompt.tokens - cached},
            {"cache_read_input_tokens", cached},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", report.completion_tokens}};
  }

  static OrderedJson Ending(const AnswerReport& report) {
    const bool at_sequence = report.finish_reason == "stop" && !report.stop_string.empty();
    const char* const reason = report.finish_reason == "length"       ? "max_tokens"
                               : report.finish_reason == "tool_calls" ? "tool_use"
                               : at_sequence                          ? "stop_sequence"
                                                                      : "end_turn";
    return {{"stop_reason", reason},
            {"stop_sequence", at_sequence ? OrderedJson(report.stop_string) : OrderedJson()}};
  }

  bool shows_thoughts_ = false;
  int index_ = 0;  // of the open block
};

}  // namespace

std::unique_ptr<Protocol> MakeAnthropicMessages(const ServedModel& model) {
  return std::make_unique<AnthropicMessages>(model);
}

}  // namespace memshift
