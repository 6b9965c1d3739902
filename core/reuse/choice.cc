// A passage is needed for any of these reasons:
//   - its words match the question's nearly as well as the best passage's do;
//   - it has a word of the question that no needed passage has, and a name of one that is
//     needed, as when one note says who the landlord is and another gives that person's number;
//   - it is nearest in meaning to the question's words that no passage has;
//   - it says how to answer, which bears on every question;
//   - the platform's retriever scored its note highest;
//   - it is among the last of a prompt that ends with notes.
#include "core/reuse/choice.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "core/reuse/meaning.h"
#include "core/reuse/terms.h"
#include "core/text/words/instructions.h"

namespace memshift {
namespace {

// These thresholds were tried, not fitted, on the tuning split of `eval values` and on LoCoMo's
// development conversations. A word weighs its rarity times its specificity, and so at most 1.
constexpr int kLongestPassage = 32;       // A longer note is cut.
constexpr int kMostQuestionTokens = 256;  // of each message: half from its start, half from its end
constexpr int kEarlierMessages = 4;
constexpr double kRestOfNote = 0.3;   // of a word's weight goes to every passage of its note
constexpr double kClearScore = 0.5;   // Under this, no passage is spelled out by the question.
constexpr double kLeastLink = 0.2;    // the score of a passage that a needed one leads to
constexpr double kLeastRarity = 0.4;  // of a word whose meaning is looked up
constexpr size_t kNearInMeaning = 2;  // passages

// How many of the best passages are taken.
struct PassageLimits {
  double least;  // of the best score
  int tokens;    // at most, or else
  double share;  // of all the notes' tokens, if that is more
};
constexpr PassageLimits kNormalLimits{0.6, 96, 0.1};
constexpr PassageLimits kCautiousLimits{0.5, 256, 0.4};

// Cuts a note into nearly equal passages, at the ends of lines or sentences where it can.
void AddPassages(const Prompt& prompt, int memory, const Tokenizer& tokenizer,
                 std::vector<Passage>& passages) {
  const auto ends_sentence = [&](int at) {
    const std::string_view bytes = tokenizer.TokenBytes(prompt.tokens[at - 1]);
    if (bytes.ends_with('\n')) return 3;
    if (!tokenizer.TokenBytes(prompt.tokens[at]).starts_with(' ')) return 0;
    return bytes.ends_with('.') || bytes.ends_with('!') || bytes.ends_with('?') ? 2 : 1;
  };
  const PromptMemory& note = prompt.memories[memory];
  int first = note.first;
  while (note.end() - first > kLongestPassage) {
    const int left = note.end() - first;
    const int even = first + left / ((left + kLongestPassage - 1) / kLongestPassage);
    const auto merit = [&](int at) { return std::pair(ends_sentence(at), -std::abs(at - even)); };
    int cut = even;
    for (int at = even - kLongestPassage / 3; at <= even + kLongestPassage / 3; ++at) {
      if (merit(at) > merit(cut)) cut = at;
    }
    passages.push_back({{first, cut - first}, memory});
    first = cut;
  }
  passages.push_back({{first, note.end() - first}, memory});
}

class Chooser {
 public:
  Chooser(const Runtime& runtime, const Prompt& prompt, Caution caution)
      : runtime_(runtime), prompt_(prompt), choice_{caution} {
    for (int memory = 0; memory < prompt.memories.size(); ++memory) {
      AddPassages(prompt, memory, tokenizer_, passages_);
    }
    for (int index = 0; index < passages_.size(); ++index) {
      note_tokens_ += passages_[index].span.tokens;
      for (std::string& word : WordsOf(TextOf(TokensOf(index), tokenizer_))) {
        std::vector<int>& holders = holders_[std::move(word)];
        if (holders.empty() || holders.back() != index) holders.push_back(index);
      }
    }
  }

  absl::StatusOr<Choice> Choose() {
    if (passages_.empty()) return choice_;
    ReadQuestion();
    const std::vector<double> scores = Scores();
    const double best = std::ranges::max(scores);
    const bool cautious = choice_.caution == Caution::kCautious;
    const bool fits = NeedBest(scores, cautious ? kCautiousLimits : kNormalLimits);
    NeedLinked();
    NeedRetrieved(scores);
    NeedOrders();
    if (EndsWithNotes()) NeedLast();
    const bool spelled = best >= kClearScore;
    choice_.unclear = cautious && !(spelled && fits);
    if (!spelled && !cautious) RETURN_IF_ERROR(NeedNearInMeaning());
    if (choice_.unclear) choice_.NeedAll();
    return std::move(choice_);
  }

 private:
  using Weights = std::map<std::string, double>;  // ordered, so that sums are the same in each run

  std::span<const TokenId> TokensOf(int passage) const {
    const TokenSpan& span = passages_[passage].span;
    return std::span(prompt_.tokens).subspan(span.first, span.tokens);
  }

  // A message's text without its notes.
  std::vector<TokenId> OwnTokens(const TokenSpan& text) const {
    std::vector<TokenId> own;
    auto note = std::ranges::upper_bound(prompt_.memories, text.first, {}, &PromptMemory::end);
    for (int at = text.first; at < text.end();) {
      if (note != prompt_.memories.end() && note->first <= at) {
        at = (note++)->end();
      } else {
        own.push_back(prompt_.tokens[at++]);
      }
    }
    if (own.size() > kMostQuestionTokens) {
      own.erase(own.begin() + kMostQuestionTokens / 2, own.end() - kMostQuestionTokens / 2);
    }
    return own;
  }

  // The question is the last message that says anything but a label. Those before it give context.
  void ReadQuestion() {
    std::vector<TokenSpan> texts = prompt_.texts;
    if (texts.empty()) texts.push_back({0, static_cast<int>(prompt_.tokens.size())});
    int read = 0;
    for (int index = texts.size() - 1; index >= 0 && read <= kEarlierMessages; --index) {
      const bool asks = asked_.empty() && unmatched_.empty();
      if (index == 0 && !asks) break;  // The first of several messages gives orders.
      const std::vector<TokenId> own = OwnTokens(texts[index]);
      if (own.empty()) continue;
      ++read;
      for (const Term& term : SplitIntoTerms(own, 0, tokenizer_)) {
        for (const std::string& word : WordsOf(term.text)) {
          if (holders_.contains(word)) {
            double& weight = (asks ? asked_ : context_)[word];
            weight = std::max(weight, term.rarity * Specificity(word));
          } else if (asks && term.rarity > kLeastRarity && !term.text.ends_with(':')) {
            unmatched_.push_back(std::ranges::max(
                std::span(own).subspan(term.span.first, term.span.tokens), {},
                [&](TokenId token) { return tokenizer_.TokenBytes(token).size(); }));
          }
        }
      }
    }
  }

  // 1 for a word that one passage has, and near 0 for one that all have.
  double Specificity(const std::string& word) const {
    const double all = passages_.size() + 1;
    return std::log(all / holders_.at(word).size()) / std::log(all);
  }

  // A word counts for its passage, and in part for the rest of that note.
  std::vector<double> Match(const Weights& words) const {
    std::vector<double> own(passages_.size());
    std::vector<double> of_note(prompt_.memories.size());
    for (const auto& [word, weight] : words) {
      int last_note = -1;
      for (const int passage : holders_.at(word)) {
        own[passage] += (1 - kRestOfNote) * weight;
        const int note = passages_[passage].memory;
        if (std::exchange(last_note, note) != note) of_note[note] += kRestOfNote * weight;
      }
    }
    for (size_t i = 0; i < own.size(); ++i) own[i] += of_note[passages_[i].memory];
    return own;
  }

  // Earlier turns decide among the passages that the question matches. They add little to others,
  // since they match the passages of their own answers best.
  std::vector<double> Scores() const {
    std::vector<double> scores = Match(asked_);
    const std::vector<double> context = Match(context_);
    const double best = std::ranges::max(scores);
    for (size_t i = 0; i < scores.size(); ++i) {
      const double share = best > 0 ? scores[i] / best : 1;
      scores[i] += share * std::min(context[i], 1.0);
    }
    return scores;
  }

  // False if some that score well enough did not fit.
  bool NeedBest(std::span<const double> scores, const PassageLimits& limits) {
    const double least = limits.least * std::ranges::max(scores);
    const double room = std::max<double>(limits.tokens, limits.share * note_tokens_);
    int taken = 0;
    for (const int index : BestFirst(scores)) {
      if (scores[index] < least || scores[index] <= 0) break;
      taken += passages_[index].span.tokens;
      if (taken > room) return false;
      passages_[index].needed = true;
    }
    return true;
  }

  void NeedLinked() {
    const auto needed = [&](int passage) { return passages_[passage].needed; };
    Weights open;
    for (const auto& [word, weight] : asked_) {
      if (std::ranges::none_of(holders_.at(word), needed)) open[word] = weight;
    }
    Weights links;
    for (int index = 0; index < passages_.size() && !open.empty(); ++index) {
      if (!needed(index)) continue;
      for (const Term& term : SplitIntoTerms(TokensOf(index), 0, tokenizer_)) {
        if (term.rarity < 1 || std::ranges::none_of(term.text, absl::ascii_isupper)) continue;
        for (const std::string& word : WordsOf(term.text)) {
          if (holders_.contains(word) && !asked_.contains(word)) links[word] = Specificity(word);
        }
      }
    }
    std::vector<double> scores = Match(open);
    const std::vector<double> linked = Match(links);
    for (size_t i = 0; i < scores.size(); ++i) scores[i] *= linked[i];
    const int best = BestFirst(scores).front();
    if (scores[best] > kLeastLink) passages_[best].needed = true;
  }

  // All of that note if it is short, and else the passages of it that the question matches best.
  void NeedRetrieved(std::span<const double> scores) {
    const auto [low, high] = std::ranges::minmax(prompt_.memories, {}, &PromptMemory::score);
    if (low.score == high.score) return;
    int room = kNormalLimits.tokens;
    for (const int index : BestFirst(scores)) {
      Passage& passage = passages_[index];
      if (prompt_.memories[passage.memory].score != high.score) continue;
      room -= passage.span.tokens;
      passage.needed |= room >= 0;
    }
  }

  // An order may run on into the next passage, so a short note is taken whole.
  void NeedOrders() {
    TokenSpan read;
    bool has_order = false;
    for (Passage& passage : passages_) {
      const PromptMemory& note = prompt_.memories[passage.memory];
      const TokenSpan span =
          note.tokens <= kNormalLimits.tokens ? TokenSpan{note.first, note.tokens} : passage.span;
      if (std::exchange(read, span) != span) {
        const auto tokens = std::span(prompt_.tokens).subspan(span.first, span.tokens);
        has_order = SaysHowToAnswer(TextOf(tokens, tokenizer_));
      }
      passage.needed |= has_order;
    }
  }

  // Whether the question comes first, as it does before a search tool's result.
  bool EndsWithNotes() const {
    for (const TokenSpan& text : prompt_.texts) {
      const int first = std::clamp(prompt_.memories.back().end(), text.first, text.end());
      const std::vector<TokenId> own = OwnTokens({first, text.end() - first});
      for (const Term& term : SplitIntoTerms(own, 0, tokenizer_)) {
        const bool is_markup = term.text.ends_with(':') || term.text.find('<') != term.text.npos;
        if (!is_markup && !WordsOf(term.text).empty()) return false;
      }
    }
    return !prompt_.texts.empty() && !(asked_.empty() && unmatched_.empty());
  }

  // Stored KV has not seen the question. If no rows near the end have, a model can lose track of
  // it, and repeat an earlier answer or call.
  void NeedLast() {
    int room = kNormalLimits.tokens;
    for (auto passage = passages_.rbegin(); passage != passages_.rend() && room > 0; ++passage) {
      passage->needed = true;
      room -= passage->span.tokens;
    }
  }

  absl::Status NeedNearInMeaning() {
    if (unmatched_.empty()) return absl::OkStatus();
    std::vector<std::span<const TokenId>> texts(passages_.size());
    for (size_t i = 0; i < texts.size(); ++i) texts[i] = TokensOf(i);
    ASSIGN_OR_RETURN(const std::vector<double> nearness,
                     NearnessInMeaning(*runtime_.model, unmatched_, texts));
    const std::vector<int> order = BestFirst(nearness);
    for (size_t i = 0; i < std::min(kNearInMeaning, order.size()); ++i) {
      passages_[order[i]].needed = true;
    }
    return absl::OkStatus();
  }

  static std::vector<int> BestFirst(std::span<const double> scores) {
    std::vector<int> order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int index) { return scores[index]; });
    return order;
  }

  const Runtime& runtime_;
  const Tokenizer& tokenizer_ = *runtime_.tokenizer;
  const Prompt& prompt_;
  Choice choice_;
  std::vector<Passage>& passages_ = choice_.passages;
  int note_tokens_ = 0;
  absl::flat_hash_map<std::string, std::vector<int>> holders_;  // the passages that have each word

  // Words that some passage has.
  Weights asked_;
  Weights context_;
  std::vector<TokenId> unmatched_;  // one for each other word of the question that is not common
};

}  // namespace

absl::StatusOr<Choice> ChoosePassages(const Runtime& runtime, const Prompt& prompt,
                                      Caution caution) {
  return Chooser(runtime, prompt, caution).Choose();
}

}  // namespace memshift
