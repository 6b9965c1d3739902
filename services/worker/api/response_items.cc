#include "services/worker/api/response_items.h"

#include "absl/strings/str_split.h"
#include "base/status.h"

namespace memshift {
namespace {

// The last message, if it is the assistant's and `may_join` it, or else a new one.
v1::ChatMessage& AssistantsMessage(v1::Chat& chat, bool (*may_join)(const v1::ChatMessage&)) {
  if (chat.messages().empty() || chat.messages().rbegin()->role() != "assistant" ||
      !may_join(*chat.messages().rbegin())) {
    chat.add_messages()->set_role("assistant");
  }
  return *chat.mutable_messages()->rbegin();
}

// Results must follow their calls, so a text or a thought that came after a call joins its message.
bool TakesMoreText(const v1::ChatMessage& last) {
  return last.parts().empty() || !last.tool_calls().empty();
}

void ReadMessageItem(JsonFields& item, v1::Chat& chat) {
  v1::ChatMessage speaker;
  ReadSpeaker(item, speaker);
  if (speaker.role() == "assistant") {
    AssistantsMessage(chat, TakesMoreText);
  } else if (speaker.role() != "system" || chat.messages_size() != 1 ||
             chat.messages(0).role() != "system") {
    chat.add_messages();  // Many templates take one system message, so it joins the instructions.
  }
  v1::ChatMessage& message = *chat.mutable_messages()->rbegin();
  message.MergeFrom(speaker);
  ReadContent(item, "content", message);
}

void ReadThoughtItem(JsonFields& item, v1::Chat& chat) {
  std::string thought;
  const auto append = [&](JsonFields& part) {
    part.IgnoreOthers();
    thought += part.Text("text").value_or("");
  };
  item.Objects("content", append);
  if (thought.empty()) item.Objects("summary", append);
  if (thought.empty()) return;
  *AssistantsMessage(chat, TakesMoreText).mutable_reasoning() += thought;
}

}  // namespace

void ReadResponseItem(JsonFields& item, v1::Chat& chat) {
  item.IgnoreOthers();
  const std::string type = item.Text("type").value_or("message");
  if (type == "message") {
    ReadMessageItem(item, chat);
  } else if (type == "reasoning") {
    ReadThoughtItem(item, chat);
  } else if (type == "function_call") {
    v1::ToolCall& call =
        *AssistantsMessage(chat, [](const v1::ChatMessage&) { return true; }).add_tool_calls();
    call.set_id(item.NeededText("call_id"));
    call.set_name(item.NeededText("name"));
    call.set_arguments(ReadArguments(item, "arguments"));
  } else if (type == "function_call_output") {
    v1::ChatMessage& result = *chat.add_messages();
    result.set_role("tool");
    result.set_tool_call_id(item.NeededText("call_id"));
    result.set_pinned(item.Switch("pinned").value_or(false));
    ReadContent(item, "output", result);
  } else {
    item.Refuse(
        "type",
        "must be message, reasoning, function_call, function_call_output or item_reference");
  }
}

std::string ItemId(const std::string& response, const AnswerBlock& block) {
  const char* const kind = block.is_call()                          ? "fc"
                           : block.kind == AnswerBlock::Kind::kText ? "msg"
                                                                    : "rs";
  return fmt::format("{}_{}_{}", kind, response, block.id.substr(block.id.find('_') + 1));
}

std::string ResponseOfItem(const std::string& item_id) {
  const std::vector<std::string> pieces = absl::StrSplit(item_id, '_');
  return pieces.size() == 3 ? std::string(kResponsePrefix) + pieces[1] : "";
}

OrderedJson ItemOf(const std::string& response, const AnswerBlock& block, bool whole) {
  const char* const status = !whole                                       ? "in_progress"
                             : block.state == AnswerBlock::State::kClosed ? "completed"
                                                                          : "incomplete";
  OrderedJson item{{"id", ItemId(response, block)}, {"status", status}};
  const OrderedJson content =
      whole ? OrderedJson::array({ContentPartOf(block, whole)}) : OrderedJson::array();
  if (block.is_call()) {
    item.update({{"type", "function_call"},
                 {"call_id", block.id},
                 {"name", block.name},
                 {"arguments", whole ? block.text : ""}});
  } else if (block.kind == AnswerBlock::Kind::kText) {
    item.update({{"type", "message"}, {"role", "assistant"}, {"content", content}});
  } else {
    item.update({{"type", "reasoning"}, {"summary", OrderedJson::array()}, {"content", content}});
  }
  return item;
}

OrderedJson ContentPartOf(const AnswerBlock& block, bool whole) {
  const std::string text = whole ? block.text : "";
  if (block.kind == AnswerBlock::Kind::kThought)
    return {{"type", "reasoning_text"}, {"text", text}};
  return {{"type", "output_text"},
          {"text", text},
          {"annotations", OrderedJson::array()},
          {"logprobs", OrderedJson::array()}};
}

}  // namespace memshift
