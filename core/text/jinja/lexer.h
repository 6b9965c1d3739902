#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace memshift::jinja {

struct Token {
  // kSymbol covers operators and the four tag delimiters.
  enum Kind { kText, kName, kString, kNumber, kSymbol, kEnd };

  Kind kind;
  std::string text;  // For kString, with its escapes resolved.
  int line;
};

// Cuts valid UTF-8 into tokens, of which the last is kEnd. Drops comments, and the whitespace that
// `-`, trim_blocks and lstrip_blocks remove. Throws Error.
std::vector<Token> Lex(std::string_view source);

}  // namespace memshift::jinja
