#pragma once

#include <span>
#include <vector>

#include "core/model/sequence.h"

namespace memshift {

// Of a prompt's fresh text, a question pass computes this many tokens from the end.
inline constexpr int kQuestionTokens = 64;

// The sequence of a question pass, which reads the cached prefix and the stored KV. Other fresh
// text is left out, so that a long prompt is not computed twice, but for the first tokens of the
// prompt, which are the attention sink.
class Question {
 public:
  // `whole` has the prompt's slot map and chunks. `held` marks the entries that have their KV.
  Question(const Sequence& whole, std::span<const TokenId> prompt, const std::vector<bool>& held);
  Question(const Question&) = delete;

  Sequence& sequence() { return sequence_; }

 private:
  std::vector<int32_t> slots_;
  Sequence sequence_{.logit_rows = 0};
};

}  // namespace memshift
