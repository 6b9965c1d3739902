// POST /v1/chat/completions
#include "services/worker/api/answer_shape.h"
#include "services/worker/api/choices.h"

namespace memshift {
namespace {

void ReadReplayedCall(JsonFields& fields, v1::ToolCall& call) {
  fields.IgnoreOthers();
  fields.AllowOnly("type", "function");
  call.set_id(fields.Text("id").value_or(""));
  const bool has_function = fields.Object("function", [&](JsonFields& function) {
    function.IgnoreOthers();
    call.set_name(function.NeededText("name"));
    call.set_arguments(ReadArguments(function, "arguments"));
  });
  if (!has_function) fields.Refuse("function", "is missing");
}

void ReadChatMessage(JsonFields& fields, v1::ChatMessage& message) {
  fields.IgnoreOthers();
  ReadSpeaker(fields, message);
  fields.AllowOnly("function_call", nullptr);
  message.set_tool_call_id(fields.Text("tool_call_id").value_or(""));
  message.set_name(fields.Text("name").value_or(""));
  for (const char* name : {"reasoning", "reasoning_content"}) {
    if (const OrderedJson* thought = fields.Any(name); thought != nullptr && thought->is_string()) {
      message.set_reasoning(thought->get<std::string>());
    }
  }
  fields.Objects("tool_calls",
                 [&](JsonFields& call) { ReadReplayedCall(call, *message.add_tool_calls()); });
  ReadContent(fields, "content", message, [&](const std::string& type, JsonFields& part) {
    if (type == "thinking") message.set_reasoning(part.Text("thinking").value_or(""));
    return type == "thinking" || type == "redacted_thinking" || type == "reasoning";
  });
}

class ChatCompletions final : public ChoicesProtocol {
 public:
  explicit ChatCompletions(const ServedModel& model)
      : ChoicesProtocol(model, {"chatcmpl-", "chat.completion", "chat.completion.chunk"}) {}

 protected:
  void ReadFields(JsonFields& fields, ChatRequest& request) override {
    const OrderedJson* messages = fields.Any("messages");
    if (messages == nullptr || !messages->is_array() || messages->empty()) {
      return fields.Refuse("messages", "must be a list of at least one message");
    }
    fields.Objects("messages",
                   [&](JsonFields& one) { ReadChatMessage(one, *request.chat().add_messages()); });
    ReadChoiceFields(fields, request);
    const int top = fields.Integer("top_logprobs", 0, kMostTopLogprobs).value_or(0);
    if (fields.Switch("logprobs").value_or(false)) {
      request.top_logprobs = top;
    } else if (top > 0) {
      fields.Refuse("top_logprobs", "needs logprobs to be true");
    }
    ReadTemplateVariables(fields, {.effort = fields.Text("reasoning_effort")}, request);
    shows_thoughts_ = fields.Switch("include_reasoning").value_or(true);
    fields.Ignore({"store", "prediction", "verbosity"});
    fields.AllowOnly("modalities", OrderedJson::array({"text"}));
    fields.AllowOnly("echo", false);
    fields.AllowOnly("add_special_tokens", false);
    ReadShape(fields, request);
  }

  OrderedJson WholeChoice(int /*index*/, const Answer& answer) override {
    const std::vector<AnswerBlock> blocks = Settled(answer.blocks());
    OrderedJson message{{"role", "assistant"},
                        {"content", TextOf(blocks, AnswerBlock::Kind::kText)},
                        {"refusal", nullptr}};
    if (std::string thought = TextOf(blocks, AnswerBlock::Kind::kThought);
        shows_thoughts_ && !thought.empty()) {
      message["reasoning_content"] = std::move(thought);
    }
    for (const AnswerBlock& block : blocks) {
      if (block.is_call()) message["tool_calls"].push_back(CallOf(block, block.text));
    }
    if (IsEmptyString(message["content"]) && message.contains("tool_calls"))
      message["content"] = nullptr;
    return {
        {"message", std::move(message)},
        {"logprobs", answer.request().top_logprobs ? Logprobs(answer.logprobs()) : OrderedJson()}};
  }

  void BeginAnswer(const Answer& /*answer*/) override {
    delta_["role"] = "assistant";
    calls_ = 0;
  }

  void OpenBlock(const AnswerBlock& block) override {
    if (block.is_call()) delta_["tool_calls"].emplace_back(CallOf(block, ""))["index"] = calls_++;
  }

  void AddText(const AnswerBlock& block, std::string_view text) override {
    const auto append = [&](OrderedJson& field) {
      field = (field.is_null() ? "" : field.get<std::string>()).append(text);
    };
    if (block.is_call()) {
      OrderedJson& calls = delta_["tool_calls"];
      if (calls.empty()) calls.push_back({{"index", calls_ - 1}});
      append(calls.back()["function"]["arguments"]);
    } else if (block.kind == AnswerBlock::Kind::kText) {
      append(delta_["content"]);
    } else if (shows_thoughts_) {
      append(delta_["reasoning_content"]);
    }
  }

  void EndStep(const Answer& answer) override {
    const auto logprobs = TakeLogprobs();
    if (!delta_.empty() || !logprobs.empty()) {
      EmitChunk({{"delta", std::exchange(delta_, OrderedJson::object())},
                 {"logprobs", logprobs.empty() ? OrderedJson() : Logprobs(logprobs)}});
    }
    if (answer.finished()) EmitChunk({{"delta", delta_}, {"logprobs", nullptr}}, &answer);
  }

 private:
  void ReadShape(JsonFields& fields, ChatRequest& request) const {
    AnswerShape shape;
    fields.Objects("tools", [&](JsonFields& tool) {
      tool.IgnoreOthers();
      tool.AllowOnly("type", "function");
      if (!tool.Object("function", [&](JsonFields& function) {
            shape.AddTool(tool.json(), function, "parameters");
          })) {
        tool.Refuse("function", "is missing");
      }
    });
    shape.ReadOpenAiChoice(fields);
    fields.Object("response_format", [&](JsonFields& format) { shape.ReadFormat(format); });
    shape.ReadGuides(fields);
    shape.continues = fields.Switch("continue_final_message");
    if (const auto opens_turn = fields.Switch("add_generation_prompt")) {
      if (shape.continues == opens_turn) {
        fields.Refuse("add_generation_prompt", "must be the opposite of continue_final_message");
      }
      shape.continues = !*opens_turn;
    }
    shape.Apply(fields, model_.format, request);
  }

  static OrderedJson CallOf(const AnswerBlock& block, const std::string& arguments) {
    return {{"id", block.id},
            {"type", "function"},
            {"function", {{"name", block.name}, {"arguments", arguments}}}};
  }

  OrderedJson Logprobs(std::span<const TokenLogprobs> tokens) const {
    return {{"content", LogprobList(*model_.tokenizer, tokens)}, {"refusal", nullptr}};
  }

  bool shows_thoughts_ = true;
  OrderedJson delta_ = OrderedJson::object();  // of the step so far
  int calls_ = 0;                              // that the answer has opened
};

}  // namespace

std::unique_ptr<Protocol> MakeChatCompletions(const ServedModel& model) {
  return std::make_unique<ChatCompletions>(model);
}

}  // namespace memshift
