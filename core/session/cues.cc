#include "core/session/cues.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"

namespace memshift {
namespace {

constexpr float kTrailDecay = 0.9;  // for each word

struct Uses {
  int by(Role role) const { return counts[static_cast<int>(role)]; }
  int outside_system() const { return by(Role::kUser) + by(Role::kAssistant) + by(Role::kTool); }
  float rarity() const { return 1.0F / (outside_system() + by(Role::kSystem)); }

  std::array<int, 4> counts{};
  int last = 0;
  bool fixed = false;
  bool asked = false;  // in the latest message
};

class CueFinder {
 public:
  CueFinder(const Transcript& transcript, std::span<const Word> words)
      : transcript_(transcript), words_(words) {
    for (const MessageSpan& span : transcript.messages) {
      earlier_messages_ += span.first < transcript.latest ? 1 : 0;
    }
    for (int i = 0; i < words.size(); ++i) {
      Count(i, uses_[words[i].text]);
      Count(i, pair_uses_[PairAt(i)]);
    }
  }

  std::vector<WordCues> Find() const {
    std::vector<WordCues> cues(words_.size());
    for (int i = 0; i < words_.size(); ++i) cues[i] = OwnCues(i);
    LayTrail(kAfterAsked, 1, cues);
    LayTrail(kBeforeAsked, -1, cues);
    return cues;
  }

 private:
  using Pair = std::pair<uint64_t, uint64_t>;

  Pair PairAt(int i) const { return {i == 0 ? 0 : words_[i - 1].text, words_[i].text}; }

  void Count(int i, Uses& uses) const {
    const int message = words_[i].message;
    const MessageSpan& span = transcript_.messages[message];
    ++uses.counts[static_cast<int>(span.role)];
    uses.last = i;
    uses.asked |= message >= earlier_messages_;
    uses.fixed |= span.pinned || uses.asked;
  }

  WordCues OwnCues(int i) const {
    const Word& word = words_[i];
    const MessageSpan& span = transcript_.messages[word.message];
    const Uses& uses = uses_.at(word.text);
    const Uses& pair = pair_uses_.at(PairAt(i));
    WordCues cues{.is_last_use = uses.last == i && !uses.fixed,
                  .is_last_pair = pair.last == i && !pair.fixed};
    const auto set = [&](Cue cue, double value) { cues.of[cue] = value; };
    const auto flag = [&](Cue cue, bool holds) { set(cue, holds ? 1 : 0); };
    flag(kAlways, true);
    flag(kFromUser, span.role == Role::kUser);
    flag(kFromAssistant, span.role == Role::kAssistant);
    flag(kHasDigit, word.has_digit);
    flag(kIsCode, word.has_digit && word.has_letter);
    flag(kHasCapital, word.has_capital);
    flag(kIsMark, !word.has_digit && !word.has_letter);
    flag(kDigitAfterTool, word.has_digit && transcript_.messages.back().role == Role::kTool);
    set(kTokens, std::log(word.tokens));
    set(kAge, std::log(std::max(1, earlier_messages_ - word.message)));
    set(kMessageLength, std::log((span.end - span.first) / 64.0));
    set(kNearMessageStart, std::exp((span.first - word.first) / 4.0));
    set(kUsesByAssistant, std::log1p(uses.by(Role::kAssistant)));
    set(kUsesByUser, std::log1p(uses.by(Role::kUser)));
    set(kUsesByTools, std::log1p(uses.by(Role::kTool)));
    set(kPairUsesByAssistant, std::log1p(pair.by(Role::kAssistant)));
    set(kPairUses, std::log1p(pair.outside_system()));
    return cues;
  }

  // Each word that the latest message has too leaves its rarity on those that follow it in its
  // message.
  void LayTrail(Cue cue, int step, std::vector<WordCues>& cues) const {
    float trail = 0;
    for (int i = step > 0 ? 0 : std::ssize(words_) - 1, message = -1; i >= 0 && i < words_.size();
         i += step) {
      if (std::exchange(message, words_[i].message) != words_[i].message) trail = 0;
      cues[i].of[cue] = trail;
      const Uses& uses = uses_.at(words_[i].text);
      trail = kTrailDecay * trail + (uses.asked ? uses.rarity() : 0);
    }
  }

  const Transcript& transcript_;
  std::span<const Word> words_;
  int earlier_messages_ = 0;  // than the latest
  absl::flat_hash_map<uint64_t, Uses> uses_;
  absl::flat_hash_map<Pair, Uses> pair_uses_;
};

}  // namespace

std::vector<WordCues> FindCues(const Transcript& transcript, std::span<const Word> words) {
  return CueFinder(transcript, words).Find();
}

}  // namespace memshift
