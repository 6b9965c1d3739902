#pragma once

#include <string>

#include "core/text/tokenizer/tokenizer.h"

namespace memshift {

// Turns one stream of tokens into valid UTF-8, in pieces that never split a character. Bytes that
// form no character become U+FFFD. Not thread-safe; the tokenizer must outlive it.
class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer)
      : tokenizer_(&tokenizer), strip_space_(tokenizer.strips_leading_space()) {}

  // The text that this token completes. Special tokens and ids past the vocabulary add none.
  std::string Push(TokenId token);

  // Ends the stream: U+FFFD if it stopped inside a character, and otherwise nothing.
  std::string Flush();

 private:
  const Tokenizer* tokenizer_;
  bool strip_space_;
  std::string pending_;  // The start of a character.
};

}  // namespace memshift
