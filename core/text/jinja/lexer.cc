#include "core/text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "core/text/jinja/error.h"
#include "core/text/normalizer.h"
#include "core/text/unicode.h"

namespace memshift::jinja {
namespace {

constexpr std::string_view kSpaces = " \t\n\v\f";
constexpr size_t kNowhere = std::string_view::npos;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsNamePart(char c) {
  return IsDigit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> Run() && {
    while (at_ < source_.size()) {
      LexText();
      if (Take("{#")) {
        SkipComment();
      } else if (Take("{%")) {
        LexTag("{%", "%}");
      } else if (Take("{{")) {
        LexTag("{{", "}}");
      }
    }
    Emit(Token::kEnd, "end of template");
    return std::move(tokens_);
  }

 private:
  char Peek(size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }

  bool Take(std::string_view text) {
    if (!source_.substr(at_).starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  void SkipSpaces() { at_ = std::min(source_.find_first_not_of(kSpaces, at_), source_.size()); }

  int Line() {
    line_ += std::count(source_.begin() + counted_, source_.begin() + at_, '\n');
    counted_ = at_;
    return line_;
  }

  void Emit(Token::Kind kind, std::string_view text) {
    tokens_.push_back({kind, std::string(text), Line()});
  }

  void LexText() {
    size_t tag = source_.find('{', at_);
    while (tag != kNowhere && std::string_view("{%#").find(Peek(tag + 1)) == kNowhere) {
      tag = source_.find('{', tag + 1);
    }
    std::string_view text = source_.substr(at_, tag - at_);
    const size_t end = at_ + text.size();
    if (tag != kNowhere && Peek(tag + 2) == '-') {
      text = text.substr(0, text.find_last_not_of(kSpaces) + 1);
    } else if (tag != kNowhere && Peek(tag + 1) != '{' && Peek(tag + 2) != '+') {
      // lstrip_blocks: a block that is first on its line loses its indent.
      const size_t kept = text.find_last_not_of(" \t\v\f") + 1;
      if (at_ + kept == 0 || source_[at_ + kept - 1] == '\n') text = text.substr(0, kept);
    }
    if (!text.empty()) Emit(Token::kText, text);
    at_ = end;
  }

  // `sign` is the '-' or '+' in front of the delimiter that was just taken.
  void TrimAfterTag(char sign, bool is_block) {
    if (sign == '-') {
      SkipSpaces();
    } else if (sign != '+' && is_block) {
      Take("\n");  // trim_blocks
    }
  }

  void SkipComment() {
    if (!Take("-")) Take("+");
    const size_t close = source_.find("#}", at_);
    if (close == kNowhere) Fail("line {}: a comment is not closed", Line());
    const char sign = close > at_ ? source_[close - 1] : '\0';
    at_ = close + 2;
    TrimAfterTag(sign, /*is_block=*/true);
  }

  void LexTag(std::string_view open, const std::string& close) {
    Emit(Token::kSymbol, open);
    if (!Take("-")) Take("+");
    int open_braces = 0;  // Inside a dict, "}}" closes no tag.
    while (true) {
      SkipSpaces();
      if (at_ == source_.size()) Fail("line {}: '{}' is not closed", Line(), open);
      const char next = source_[at_];
      if (open_braces == 0 && (Take(close) || Take('-' + close) || Take('+' + close))) {
        Emit(Token::kSymbol, close);
        return TrimAfterTag(next, open == "{%");
      }
      open_braces += next == '{' ? 1 : next == '}' ? -1 : 0;
      LexWord(next);
    }
  }

  void LexWord(char first) {
    if (first == '"' || first == '\'') return LexString(first);
    const size_t begin = at_;
    Token::Kind kind = Token::kSymbol;
    if (IsNamePart(first)) {
      kind = IsDigit(first) ? Token::kNumber : Token::kName;
      while (IsNamePart(Peek(at_)) ||
             (kind == Token::kNumber && Peek(at_) == '.' && IsDigit(Peek(at_ + 1)))) {
        ++at_;
      }
    } else if (!Take("==") && !Take("!=") && !Take("<=") && !Take(">=") && !Take("//") &&
               !Take("**")) {
      at_ += FirstCharacter(source_.substr(at_)).size;
    }
    Emit(kind, source_.substr(begin, at_ - begin));
  }

  void LexString(char quote) {
    std::string text;
    for (++at_; !Take({&quote, 1});) {
      if (at_ + 1 >= source_.size()) Fail("line {}: a string is not closed", Line());
      if (Take("\\")) {
        LexEscape(text);
      } else {
        text += source_[at_++];
      }
    }
    Emit(Token::kString, text);
  }

  void LexEscape(std::string& text) {
    const char letter = source_[at_++];
    if (const size_t i = std::string_view("abfnrtv\\'\"").find(letter); i != kNowhere) {
      text += "\a\b\f\n\r\t\v\\'\""[i];
    } else if (const size_t width = std::string_view("xuU").find(letter); width != kNowhere) {
      const std::string_view digits = source_.substr(at_, 2 << width);
      uint32_t code = 0;
      if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end() ||
          code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
        Fail("line {}: bad \\{} escape", Line(), letter);
      }
      AppendUtf8(code, text);
      at_ += digits.size();
    } else if (IsDigit(letter) || letter == 'N') {
      Refuse(fmt::format("line {}: escape \\{}", Line(), letter));
    } else if (letter != '\n') {
      text += {'\\', letter};
    }
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // `line_` is the line of this offset.
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  std::string text = ReplaceAll(ReplaceAll(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text).Run();
}

}  // namespace memshift::jinja
