// Three logistic regressions on a word's cues give the chances that the next answer has the word,
// has it after the same word as here, and has it as a value of a call. Then
//   gain  = word + pair + kValueWorth * value / tokens
//   score = gain + kNeighbourWorth * (the mean gain around it) + recency + nearness to the question
// One place of a word or a pair is enough to copy it from. Each place of a value counts, since a
// model picks among values by where else it has met them.
#include "core/session/recall.h"

#include <algorithm>
#include <cmath>

namespace memshift {

// eval/training/fit_cues.py fits these.
const std::array<CueWeights, kCueCount> kCueWeights{{
    {kAlways, -3, -4, -7.7},
    {kFromUser, 0.2, 0.2, 0.4},
    {kFromAssistant, 0.4, 0.6, 0.1},
    {kHasDigit, -0.3, -0.6, 1.4},
    {kIsCode, 0.2, 0.1, -0.4},
    {kHasCapital, 0, -0.1, 1.4},
    {kIsMark, 0.5, 0.2, -9.5},
    {kTokens, 0, 0.4, 1.1},
    {kAge, -0.4, -0.4, -0.2},
    {kMessageLength, -0.2, -0.2, 0},
    {kNearMessageStart, -0.4, -1.6, -4.3},
    {kUsesByAssistant, 0.7, 0, 1},
    {kUsesByUser, 0.2, 0, 0.2},
    {kUsesByTools, 0.2, 0.1, 0.9},
    {kPairUsesByAssistant, 0.2, 1, 0},
    {kPairUses, 0.3, 0.5, -0.2},
    {kAfterAsked, 0.1, 0.5, -0.5},
    {kBeforeAsked, -0.1, -0.1, -1.3},
    {kDigitAfterTool, 0.2, 0.2, -1},
}};

namespace {

// More worth on values recalls more of them, and costs KL.
constexpr float kValueWorth = 4;
constexpr float kNeighbourWorth = 2;
constexpr float kNeighbourDecay = 0.6;
constexpr float kRecencyWorth = 0.15;
constexpr float kRecencyTokens = 200;
constexpr float kQuestionWorth = 2;

float Chance(const WordCues& cues, float CueWeights::* of) {
  float sum = 0;
  for (const CueWeights& weights : kCueWeights) sum += weights.*of * cues.of[weights.cue];
  return 1 / (1 + std::exp(-sum));
}

float Gain(const Word& word, const WordCues& cues) {
  return (cues.is_last_use ? Chance(cues, &CueWeights::word) : 0) +
         (cues.is_last_pair ? Chance(cues, &CueWeights::pair) : 0) +
         kValueWorth * Chance(cues, &CueWeights::value) / word.tokens;
}

// Cubed, so that one shared word counts for little, and two or three for all.
float Nearness(const WordCues& cues) {
  return std::pow(std::min(1.0F, cues.of[kAfterAsked] + cues.of[kBeforeAsked]), 3);
}

// A mean whose weights fall by kNeighbourDecay with each step to either side.
std::vector<float> Smoothed(const std::vector<float>& values) {
  std::vector<float> means(values.size());
  float sum = 0;
  for (size_t i = 0; i < values.size(); ++i) means[i] = sum = kNeighbourDecay * sum + values[i];
  sum = 0;
  for (size_t i = values.size(); i-- > 0;) {
    means[i] = (means[i] + sum) * (1 - kNeighbourDecay) / (1 + kNeighbourDecay);
    sum = kNeighbourDecay * (sum + values[i]);
  }
  return means;
}

}  // namespace

Ranking RankForRecall(const Transcript& transcript, const Spelling& spell) {
  const std::vector<Word> words = SplitIntoWords(transcript, spell);
  const std::vector<WordCues> cues = FindCues(transcript, words);
  const std::vector<bool> fixed = transcript.Fixed();
  std::vector<float> gains(words.size());
  for (size_t i = 0; i < words.size(); ++i) {
    if (!fixed[words[i].first]) gains[i] = Gain(words[i], cues[i]);
  }
  const std::vector<float> around = Smoothed(gains);
  // A tool's result shares many rare words with the history, and asks for none of them.
  const bool is_question = transcript.messages.back().role != Role::kTool;
  Ranking ranking;
  for (size_t i = 0; i < words.size(); ++i) {
    const Word& word = words[i];
    if (fixed[word.first]) continue;
    const float recency = std::exp(std::min(0, word.first - transcript.latest) / kRecencyTokens);
    const float asked = is_question ? Nearness(cues[i]) : 0;
    const float score =
        gains[i] + kNeighbourWorth * around[i] + kRecencyWorth * recency + kQuestionWorth * asked;
    ranking.push_back({word.first, word.tokens, score});
  }
  return ranking;
}

}  // namespace memshift
