#include "core/reuse/greedy_answer.h"

#include <algorithm>
#include <set>

#include "absl/time/clock.h"

namespace memshift {

absl::StatusOr<GreedyAnswer> AnswerGreedily(const Runtime& runtime, KvMemory& memory,
                                            const Prompt& prompt, PrefillResult prefill,
                                            const GenerationOptions& options) {
  Generation generation(runtime, memory.evictor(), PromptKv::Of(prompt.tokens, std::move(prefill)),
                        options);
  GreedyAnswer answer;
  for (bool ended = false; !ended;) {
    ASSIGN_OR_RETURN(const Generation::Token token, generation.Next());
    if (answer.tokens.empty()) answer.first_sent = absl::Now();
    answer.tokens.push_back(token.id);
    ended = !token.finish_reason.empty();
  }
  answer.steps = generation.steps();
  return answer;
}

bool ChangesValues(const Tokenizer& tokenizer, const Prompt& prompt, std::span<const TokenId> exact,
                   std::span<const TokenId> answer) {
  std::set<std::string> in_notes;
  std::vector<TokenId> rest = prompt.tokens;
  for (const PromptMemory& note : prompt.memories) {
    const auto own = std::span(rest).subspan(note.first, note.tokens);
    for (std::string& word : WordsOf(TextOf(own, tokenizer))) in_notes.insert(std::move(word));
    std::ranges::fill(own, tokenizer.vocabulary_size());  // It prints nothing.
  }
  const std::vector<std::string> given = WordsOf(TextOf(rest, tokenizer));
  const auto values = [&](std::span<const TokenId> tokens) {
    std::set<std::string> found;
    for (const Term& term : SplitIntoTerms(tokens, 0, tokenizer)) {
      if (term.rarity < 1) continue;
      for (std::string& word : WordsOf(term.text)) {
        if (HasDigit(word) || in_notes.contains(word)) found.insert(std::move(word));
      }
    }
    for (const std::string& word : given) found.erase(word);
    return found;
  };
  const std::set<std::string> expected = values(exact);
  const std::set<std::string> actual = values(answer);
  if (actual.empty()) return !expected.empty();
  return !std::ranges::includes(expected, actual) && !std::ranges::includes(actual, expected);
}

}  // namespace memshift
