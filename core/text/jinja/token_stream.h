#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "core/text/jinja/error.h"
#include "core/text/jinja/lexer.h"

namespace memshift::jinja {

// The parsers' place in a template.
class TokenStream {
 public:
  explicit TokenStream(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const {
    return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
  }

  // Whether the token is this keyword or symbol.
  bool At(std::string_view word, size_t ahead = 0) const {
    const Token& token = Peek(ahead);
    return (token.kind == Token::kName || token.kind == Token::kSymbol) && token.text == word;
  }

  const Token& Next() {
    const Token& token = Peek();
    ++at_;
    return token;
  }

  bool Take(std::string_view word) {
    if (!At(word)) return false;
    ++at_;
    return true;
  }

  void Expect(std::string_view word) {
    if (!Take(word)) Unexpected(fmt::format("'{}'", word));
  }

  std::string ExpectName() {
    if (Peek().kind != Token::kName) Unexpected("a name");
    return Next().text;
  }

  [[noreturn]] void Unexpected(std::string_view wanted) const {
    Fail("line {}: expected {}, found '{}'", Peek().line, wanted, Peek().text);
  }

  [[noreturn]] void Unsupported(std::string_view kind, std::string_view name) const {
    Refuse(fmt::format("line {}: {} '{}'", Peek().line, kind, name));
  }

  // Bounds the height of the tree, and so the stack that parsing and rendering use. A parser calls
  // Descend for each level that it adds, and restores the depth when its node is done.
  void Descend() {
    if (++depth_ > kMaxDepth) Fail("line {}: nested too deeply", Peek().line);
  }
  int depth() const { return depth_; }
  void RestoreDepth(int depth) { depth_ = depth; }

 private:
  static constexpr int kMaxDepth = 200;

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace memshift::jinja
