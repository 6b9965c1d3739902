// Checks an answer as it is drawn from repaired KV. A rare word that can only have come from a
// passage whose KV is still the stored one is held back, that passage is computed, and the word is
// drawn again. For a name or a number, the whole prompt is.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "core/reuse/terms.h"

namespace memshift {

// One time that more was computed than the choice of passages asked for.
struct GuardStep {
  static constexpr std::string_view kUnclearChoice = "unclear_choice";
  static constexpr std::string_view kStoredNote = "stored_note";
  static constexpr std::string_view kUnknownValue = "unknown_value";

  std::string_view reason;
  int answer_token = 0;  // the first that was drawn after it
  int tokens = 0;        // of the prompt, that it computed
};

// The guard of one answer. Positions are entries of the prompt's slot map.
class AnswerGuard {
 public:
  struct Verdict {
    int safe = 0;  // how many of the answer's tokens may be sent
    // If not empty: drop the other tokens, compute these entries and the safe tokens, and go on.
    std::vector<int32_t> mend;
  };

  // `stale` are the passages that rest on stored KV, in order, and the first `exact_tokens` entries
  // equal a full prefill's. With `has_gaps` the entries are not the whole prompt, and computing all
  // of them again would lose what they saw of the rest.
  AnswerGuard(const Tokenizer& tokenizer, std::vector<TokenId> prompt, std::vector<TokenSpan> stale,
              int exact_tokens, bool has_gaps = false);

  // Call with the whole answer after each token.
  Verdict Check(std::span<const TokenId> answer, bool ended);

  // For an answer that goes on elsewhere: whether this token begins words of stale passages alone.
  bool PointsAtStale(TokenId token) const;

  const std::vector<TokenId>& prompt() const { return prompt_; }
  const std::vector<GuardStep>& steps() const { return steps_; }

 private:
  void ReadPrompt();
  bool MayGrowDoubtful(const Term& term) const;
  std::vector<int32_t> Judge(const Term& term);
  std::vector<int32_t> Mend(std::string_view reason, std::span<const int> passages);

  const Tokenizer& tokenizer_;
  const std::vector<TokenId> prompt_;
  std::vector<TokenSpan> stale_;
  const int exact_tokens_;
  const bool has_gaps_;

  std::set<std::string> computed_words_;
  std::map<std::string, std::vector<int>> stale_words_;  // the others, with their stale passages
  absl::flat_hash_set<std::string> value_shapes_;

  int term_start_ = 0;  // in the answer, of the first term that has not been judged
  int safe_ = 0;
  std::vector<GuardStep> steps_;
};

}  // namespace memshift
