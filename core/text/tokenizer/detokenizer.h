#pragma once

#include <string>

#include "core/text/tokenizer/tokenizer.h"

namespace memshift {

// What tokens print in an answer. The special ones that a thought or a call is marked with are
// spelled out, so that those can be read. The tokenizer must outlive it.
class TokenSpelling {
 public:
  TokenSpelling(const Tokenizer& tokenizer, const std::vector<std::string>& markers);

  std::string_view Of(TokenId token) const {
    const auto found = shown_.find(token);
    return found == shown_.end() ? tokenizer_.TokenBytes(token) : found->second;
  }
  const std::map<TokenId, std::string>& shown() const { return shown_; }
  const Tokenizer& tokenizer() const { return tokenizer_; }

 private:
  const Tokenizer& tokenizer_;
  std::map<TokenId, std::string> shown_;
};

// Turns one stream of tokens into valid UTF-8, in pieces that never split a character. Bytes that
// form no character become U+FFFD. Not thread-safe; the tokenizer must outlive it.
class Detokenizer {
 public:
  explicit Detokenizer(const Tokenizer& tokenizer)
      : tokenizer_(&tokenizer), strip_space_(tokenizer.strips_leading_space()) {}
  // `continues` is for tokens that go on with a text, and so keep their first space.
  Detokenizer(const TokenSpelling& spelling, bool continues) : Detokenizer(spelling.tokenizer()) {
    spelling_ = &spelling;
    strip_space_ &= !continues;
  }

  // The text that this token completes. Special tokens and ids past the vocabulary add none.
  std::string Push(TokenId token);

  // Ends the stream: U+FFFD if it stopped inside a character, and otherwise nothing.
  std::string Flush();

 private:
  const Tokenizer* tokenizer_;
  const TokenSpelling* spelling_ = nullptr;
  bool strip_space_;
  std::string pending_;  // The start of a character.
};

}  // namespace memshift
