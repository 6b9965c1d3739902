#pragma once

#include <span>
#include <vector>

#include "core/reuse/prefill.h"
#include "core/text/template/chat_template.h"

namespace memshift {

enum class Role { kSystem, kUser, kAssistant, kTool };

// A message's tokens, with the template's text around it.
struct MessageSpan {
  int first = 0;
  int end = 0;
  int message = -1;  // in the request; -1 for what the template puts before them all
  Role role = Role::kSystem;
  bool pinned = false;  // true of the system span too

  friend bool operator==(const MessageSpan&, const MessageSpan&) = default;
};

// A prompt that knows its messages.
struct Transcript {
  // Fills `messages` and `latest`, for a prompt made of `segments`. A message ends with the last
  // of the `stop_tokens` before the next one's text.
  void FindMessages(std::span<const Segment> segments, std::span<const ChatMessage> chat,
                    std::span<const TokenId> stop_tokens);

  int size() const { return prompt.tokens.size(); }
  int SystemEnd() const;
  // For each token, whether it is in the system span, a pinned message or the latest message, or in
  // the window before that. A sliding layer counts rows, so a gap there would show it keys that are
  // too far back.
  std::vector<bool> Fixed() const;

  Prompt prompt;
  std::vector<MessageSpan> messages;  // They cover the prompt, in order.
  // Where the last user or tool message starts. Results of parallel calls count as one.
  int latest = 0;
  int window = 0;  // the model's widest
};

}  // namespace memshift
