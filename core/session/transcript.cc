#include "core/session/transcript.h"

#include <algorithm>

namespace memshift {
namespace {

Role RoleOf(const ChatMessage& message) {
  if (message.role == "system") return Role::kSystem;
  if (message.role == "assistant") return Role::kAssistant;
  return message.role == "tool" ? Role::kTool : Role::kUser;
}

int LatestMessage(std::span<const ChatMessage> chat) {
  int index = chat.size() - 1;
  while (index > 0 && RoleOf(chat[index]) != Role::kUser && RoleOf(chat[index]) != Role::kTool) {
    --index;
  }
  while (index > 0 && RoleOf(chat[index]) == Role::kTool &&
         RoleOf(chat[index - 1]) == Role::kTool) {
    --index;
  }
  return index;
}

}  // namespace

void Transcript::FindMessages(std::span<const Segment> segments, std::span<const ChatMessage> chat,
                              std::span<const TokenId> stop_tokens) {
  const auto stops = [&](int at) { return std::ranges::count(stop_tokens, prompt.tokens[at]) > 0; };
  const int systems =
      std::ranges::find_if(chat, [](const auto& message) { return message.role != "system"; }) -
      chat.begin();
  messages = {{.end = size(), .pinned = true}};
  const auto open = [&](int first, int index) {
    messages.back().end = first;
    if (messages.back().first == first) messages.pop_back();
    messages.push_back(
        {first, size(), index, RoleOf(chat[index]), index < systems || chat[index].pinned});
  };
  int text = 0;  // where the open message's own text starts
  // Empty messages show only as stop tokens between the others.
  const auto open_empty_ones = [&](int end, int next) {
    for (int at = text; at + 1 < end && messages.back().message + 1 < next; ++at) {
      if (messages.back().message >= 0 && stops(at)) open(at + 1, messages.back().message + 1);
    }
  };
  int offset = 0;
  for (const Segment& segment : segments) {
    for (const auto& [token, index] : segment.starts) {
      int first = offset + token;
      while (first > text && !stops(first - 1)) --first;
      // With no stop before it, the template's text may be a system prompt of its own.
      if (first == text && (index > 0 || systems == 0)) first = offset + token;
      open_empty_ones(first, index);
      open(first, index);
      text = offset + token;
    }
    offset += segment.tokens.size();
  }
  open_empty_ones(size(), chat.size());

  const int wanted = LatestMessage(chat);
  const auto found =
      std::ranges::find_if(messages, [&](const auto& span) { return span.message >= wanted; });
  latest = found == messages.end() ? size() - 1 : found->first;
}

int Transcript::SystemEnd() const {
  const auto other =
      std::ranges::find_if(messages, [](const auto& span) { return span.role != Role::kSystem; });
  return other == messages.end() ? size() : other->first;
}

std::vector<bool> Transcript::Fixed() const {
  std::vector<bool> fixed(size());
  for (const MessageSpan& span : messages) {
    std::fill(fixed.begin() + span.first, fixed.begin() + span.end, span.pinned);
  }
  std::fill(fixed.begin() + std::max(0, latest - window), fixed.end(), true);
  return fixed;
}

}  // namespace memshift
