#pragma once

#include <cstdint>
#include <vector>

#include "core/session/context.h"

namespace memshift {

// Tokens that are of use only together: a word, a value such as gift_card_81 or 2024-05-23, or one
// token of anything else.
struct Word {
  int first = 0;
  int tokens = 0;
  uint64_t text = 0;  // a hash, the same in any letter case and after any space
  int message = 0;    // in Transcript::messages
  bool has_letter = false;
  bool has_capital = false;
  bool has_digit = false;
};

// They cover the transcript.
std::vector<Word> SplitIntoWords(const Transcript& transcript, const Spelling& spell);

}  // namespace memshift
