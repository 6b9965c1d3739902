// A guarded answer as a worker gives it at temperature 0, for those who measure the guard.
#pragma once

#include <vector>

#include "core/reuse/generation.h"

namespace memshift {

struct GreedyAnswer {
  std::vector<TokenId> tokens;  // The stop token counts as one.
  absl::Time first_sent;        // when the guard let the first token go
  std::vector<GuardStep> steps;
};

// `prefill` is of `prompt`, in `memory`'s pool.
absl::StatusOr<GreedyAnswer> AnswerGreedily(const Runtime& runtime, KvMemory& memory,
                                            const Prompt& prompt, PrefillResult prefill,
                                            const GenerationOptions& options);

// Whether `answer` gives a name or number in place of one that `exact` gives, or none where that
// gives some. Those that the prompt has outside its memories do not count.
bool ChangesValues(const Tokenizer& tokenizer, const Prompt& prompt, std::span<const TokenId> exact,
                   std::span<const TokenId> answer);

}  // namespace memshift
