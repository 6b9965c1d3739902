// How the guard reads tokens as text.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "core/reuse/prompt.h"

namespace memshift {

// The tokens from one space to the next, such as "Tariq's" or "AB-1234".
struct Term {
  TokenSpan span;
  std::string text;
  // From 0 for the commonest words of the language to 1 for names and numbers. A tokenizer learns
  // common words first, so this goes by token ids.
  double rarity = 0;
};

// The terms of the tokens from `first` on. Where a script has no spaces they are cut by length.
std::vector<Term> SplitIntoTerms(std::span<const TokenId> tokens, int first,
                                 const Tokenizer& tokenizer);

// As keyword search compares them, but for lone letters such as the s of a possessive.
std::vector<std::string> WordsOf(std::string_view text);

std::string TextOf(std::span<const TokenId> tokens, const Tokenizer& tokenizer);

bool HasDigit(std::string_view text);

}  // namespace memshift
