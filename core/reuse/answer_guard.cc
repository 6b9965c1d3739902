#include "core/reuse/answer_guard.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "core/reuse/question.h"
#include "core/text/words/stems.h"

namespace memshift {
namespace {

// After this many steps, the next one computes everything.
constexpr int kMostPartialSteps = 2;
// The least rarity of a term with a capital that is judged. Any other must have a rarity of 1.
constexpr double kTellingName = 0.7;
// What more passages than this say does not depend on telling them apart.
constexpr size_t kMostSources = 3;
// A shorter number that the prompt lacks is more likely a count than a bad copy.
constexpr size_t kShortestValue = 3;

// "ab-1234" and "xy-9035" have the same.
std::string ShapeOf(std::string word) {
  for (char& c : word) c = absl::ascii_isdigit(c) ? '0' : 'a';
  return word;
}

}  // namespace

AnswerGuard::AnswerGuard(const Tokenizer& tokenizer, std::vector<TokenId> prompt,
                         std::vector<TokenSpan> stale, int exact_tokens, bool has_gaps)
    : tokenizer_(tokenizer),
      prompt_(std::move(prompt)),
      stale_(std::move(stale)),
      exact_tokens_(exact_tokens),
      has_gaps_(has_gaps) {
  ReadPrompt();
}

void AnswerGuard::ReadPrompt() {
  computed_words_.clear();
  stale_words_.clear();
  if (stale_.empty()) return;
  const auto words = [&](int first, int end) {
    std::vector<std::string> found =
        WordsOf(TextOf(std::span(prompt_).subspan(first, end - first), tokenizer_));
    for (const std::string& word : found) {
      if (HasDigit(word) && word.size() >= kShortestValue) value_shapes_.insert(ShapeOf(word));
    }
    return found;
  };
  for (size_t i = 0; i <= stale_.size(); ++i) {
    const int end = i < stale_.size() ? stale_[i].first : prompt_.size();
    for (std::string& word : words(i == 0 ? 0 : stale_[i - 1].end(), end)) {
      computed_words_.insert(std::move(word));
    }
  }
  for (int i = 0; i < stale_.size(); ++i) {
    for (std::string& word : words(stale_[i].first, stale_[i].end())) {
      if (computed_words_.contains(word)) continue;
      std::vector<int>& holders = stale_words_[std::move(word)];
      if (holders.empty() || holders.back() != i) holders.push_back(i);
    }
  }
}

AnswerGuard::Verdict AnswerGuard::Check(std::span<const TokenId> answer, bool ended) {
  if (stale_.empty()) return {safe_ = answer.size()};
  for (const Term& term : SplitIntoTerms(answer, term_start_, tokenizer_)) {
    if (term.span.end() == answer.size() && !ended) {
      if (!MayGrowDoubtful(term)) safe_ = answer.size();
      break;
    }
    if (term.span.end() > safe_) {
      if (std::vector<int32_t> mend = Judge(term); !mend.empty()) return {safe_, std::move(mend)};
    }
    term_start_ = safe_ = term.span.end();
  }
  return {safe_};
}

bool AnswerGuard::PointsAtStale(TokenId token) const {
  const Term term = SplitIntoTerms({&token, 1}, 0, tokenizer_).front();
  return std::ranges::any_of(WordsOf(term.text), [&](const std::string& start) {
    const auto stale = stale_words_.lower_bound(start);
    const auto computed = computed_words_.lower_bound(start);
    return term.rarity >= kTellingName && stale != stale_words_.end() &&
           stale->first.starts_with(start) &&
           (computed == computed_words_.end() || !computed->starts_with(start));
  });
}

bool AnswerGuard::MayGrowDoubtful(const Term& term) const {
  // A lone space may be the first token of a number.
  bool doubtful = HasDigit(term.text) || term.text == " ";
  ForEachWord(term.text, [&](std::string_view start) {
    const auto next = stale_words_.lower_bound(std::string(start));
    doubtful |= next != stale_words_.end() && next->first.starts_with(start);
  });
  return doubtful;
}

std::vector<int32_t> AnswerGuard::Judge(const Term& term) {
  const bool capital = std::ranges::any_of(term.text, absl::ascii_isupper);
  if (term.rarity < (capital ? kTellingName : 1)) return {};
  const std::vector<int>* sources = nullptr;
  for (const std::string& word : WordsOf(term.text)) {
    if (computed_words_.contains(word)) continue;
    if (const auto found = stale_words_.find(word); found != stale_words_.end()) {
      if (sources == nullptr || found->second.size() < sources->size()) sources = &found->second;
    } else if (value_shapes_.contains(ShapeOf(word))) {
      return Mend(GuardStep::kUnknownValue, {});
    }
  }
  if (sources == nullptr || sources->size() > kMostSources) return {};
  // A name or a number may be a like note's, and computing that note alone makes it stand out more.
  if (capital || HasDigit(term.text)) return Mend(GuardStep::kStoredNote, {});
  return Mend(GuardStep::kStoredNote, *sources);
}

// With no `passages` it computes everything.
std::vector<int32_t> AnswerGuard::Mend(std::string_view reason, std::span<const int> passages) {
  const int size = prompt_.size();
  const bool all = passages.empty() || steps_.size() >= kMostPartialSteps;
  std::vector<bool> mended(size);
  // The question has read those passages too.
  const int question = std::max(stale_.back().end(), size - kQuestionTokens);
  std::fill(mended.begin() + std::min(all && !has_gaps_ ? exact_tokens_ : question, size - 1),
            mended.end(), true);
  std::vector<TokenSpan> left;
  for (int i = 0; i < stale_.size(); ++i) {
    if (all || std::ranges::binary_search(passages, i)) {
      std::fill_n(mended.begin() + stale_[i].first, stale_[i].tokens, true);
    } else {
      left.push_back(stale_[i]);
    }
  }
  stale_ = std::move(left);
  ReadPrompt();

  std::vector<int32_t> entries;
  for (int32_t entry = 0; entry < size; ++entry) {
    if (mended[entry]) entries.push_back(entry);
  }
  steps_.push_back({reason, safe_, static_cast<int>(entries.size())});
  return entries;
}

}  // namespace memshift
