#include "core/reuse/greedy_answer.h"

#include <algorithm>
#include <set>

#include "absl/time/clock.h"
#include "core/model/sampler.h"

namespace memshift {

absl::StatusOr<GreedyAnswer> AnswerGreedily(const Runtime& runtime, KvMemory& memory,
                                            const Prompt& prompt, PrefillResult prefill,
                                            const GreedyOptions& options) {
  const int size = prompt.tokens.size();
  const int total = size + options.most_tokens;
  AnswerGuard guard(*runtime.tokenizer, prompt.tokens, std::move(prefill.stale),
                    prefill.report.exact_tokens);
  ASSIGN_OR_RETURN(Rows rows, memory.admission().Admit(options.tenant, total, options.interrupt,
                                                       [&] { return std::move(prefill.rows); }));
  GreedyAnswer answer{.first_sent = absl::InfiniteFuture()};
  std::vector<TokenId>& tokens = answer.tokens;
  for (std::vector<float> logits = std::move(prefill.logits);;) {
    tokens.push_back(Likeliest(logits));
    const bool ended = tokens.size() == options.most_tokens ||
                       std::ranges::count(runtime.config.stop_tokens, tokens.back()) > 0;
    const AnswerGuard::Verdict verdict = guard.Check(tokens, ended);
    if (verdict.safe > 0) answer.first_sent = std::min(answer.first_sent, absl::Now());
    if (ended && verdict.mend.empty()) break;

    Sequence sequence{.decodes = verdict.mend.empty()};
    if (sequence.decodes) {
      sequence.Compute(size + tokens.size() - 1, std::span(tokens).last(1));
    } else {
      tokens.resize(verdict.safe);
      ASSIGN_OR_RETURN(rows,
                       memory.admission().Admit(options.tenant, total, options.interrupt, [&] {
                         return std::exchange(rows, {}).Without(verdict.mend);
                       }));
      rows.Spread(verdict.mend);
      for (const int32_t entry : verdict.mend) sequence.Compute(entry, {&prompt.tokens[entry], 1});
      sequence.Compute(size, tokens);
    }
    sequence.slots = rows.slots().first(size + tokens.size());
    RETURN_IF_ERROR(runtime.batcher
                        ->Run({.pool = &memory.pool(),
                               .sequences = {&sequence},
                               .priority = options.priority,
                               .interrupt = options.interrupt})
                        .status());
    logits = std::move(sequence.logits);
  }
  answer.steps = guard.steps();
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
