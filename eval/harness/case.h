#pragma once

#include <span>
#include <string>

#include "core/reuse/prefill.h"
#include "core/schedule/runtime.h"
#include "eval/harness/answers.h"

namespace memshift {

// A prompt to be answered.
struct Case {
  static Case Of(std::span<const Segment> chat, const Tokenizer& tokenizer);
  // A system prompt, the notes and a question.
  static absl::StatusOr<Case> Ask(const Runtime& runtime, std::span<const std::string> notes,
                                  const std::string& question);

  // The same with its memories in the reverse order.
  Case Reordered() const;

  int rows() const { return prompt.tokens.size() + answer_tokens; }
  std::span<const TokenId> Tokens(const PromptMemory& memory) const {
    return std::span(prompt.tokens).subspan(memory.first, memory.tokens);
  }

  Prompt prompt;  // A memory's key is a hash of its tokens.
  std::string user;
  int answer_tokens = kScoredTokens;
};

}  // namespace memshift
