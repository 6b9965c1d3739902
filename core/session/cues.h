// What the text alone says of whether the next answer will take a word from the history.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "core/session/words.h"

namespace memshift {

// A pair is a word with the one before it. Counts, lengths and ages are logarithms.
enum Cue {
  kAlways,
  kFromUser,
  kFromAssistant,
  kHasDigit,
  kIsCode,  // letters and digits
  kHasCapital,
  kIsMark,  // neither
  kTokens,
  kAge,  // in messages
  kMessageLength,
  kNearMessageStart,
  kUsesByAssistant,
  kUsesByUser,
  kUsesByTools,
  kPairUsesByAssistant,
  kPairUses,
  // How close it stands to rare words that the latest message has too.
  kAfterAsked,
  kBeforeAsked,
  kDigitAfterTool,  // has a digit, and the latest message is a tool's
  kCueCount,
};

struct WordCues {
  std::array<float, kCueCount> of{};
  // No fixed message and no later place has the same word, or the same pair.
  bool is_last_use = false;
  bool is_last_pair = false;
};

// For each of the transcript's words.
std::vector<WordCues> FindCues(const Transcript& transcript, std::span<const Word> words);

}  // namespace memshift
