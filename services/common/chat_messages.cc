#include "services/common/chat_messages.h"

#include "base/status.h"

namespace memshift {

absl::StatusOr<std::vector<ChatMessage>> ToChatMessages(const v1::Chat& chat) {
  std::vector<ChatMessage> messages;
  int index = 0;
  for (const v1::ChatMessage& message : chat.messages()) {
    const std::string& role = message.role();
    if (!IsStandardRole(role)) {
      return InvalidArgument("unknown role \"{:.32}\": use system, user, assistant or tool", role);
    }
    if (role != "assistant" && !message.tool_calls().empty()) {
      return InvalidArgument("only the assistant calls tools");
    }
    ChatMessage& made = messages.emplace_back(ChatMessage{.role = role,
                                                          .tool_call_id = message.tool_call_id(),
                                                          .pinned = message.pinned(),
                                                          .name = message.name(),
                                                          .reasoning = message.reasoning()});
    for (const v1::ToolCall& call : message.tool_calls()) {
      made.tool_calls.push_back({call.id(), call.name(), call.arguments()});
    }
    for (const v1::Part& part : message.parts()) {
      if (part.has_tokens()) return InvalidArgument("a chat takes text, not token ids");
      made.parts.push_back({part.text(), part.has_memory() ? index : -1});
      ++index;
    }
  }
  return messages;
}

absl::StatusOr<std::vector<Segment>> RenderChat(const ChatTemplate& chat_template,
                                                const v1::Chat& chat,
                                                std::span<const ChatMessage> messages) {
  const std::vector tools(chat.tools().begin(), chat.tools().end());
  return chat_template.Render(
      messages, {tools, chat.template_variables(), chat.opens_call(), chat.continues()});
}

}  // namespace memshift
