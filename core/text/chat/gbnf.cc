// XGrammar prints a grammar in an extension of GBNF. This takes the extensions out: underscores in
// names, lookaheads, some escapes, and the two macros that our tags give.
#include "core/text/chat/gbnf.h"

#include <xgrammar/xgrammar.h>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "base/status.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

constexpr std::string_view kDefines = " ::= ";

class GbnfWriter {
 public:
  // `scope` goes before each name. `in_json` keeps a pattern's wildcards within a JSON string.
  void AddGrammar(const xgrammar::Grammar& grammar, const std::string& scope, bool in_json) {
    // Each rule gets one line, where a macro has taken several.
    const std::string printed =
        absl::StrReplaceAll(grammar.ToString(), {{"\n  ", ""}, {"\n)", ")"}});
    for (const absl::string_view line : absl::StrSplit(printed, '\n', absl::SkipEmpty())) {
      std::string_view rest(line.data(), line.size());
      const std::string rule = Translate(rest, scope, in_json);
      text_ += rule + '\n';
    }
  }

  const std::string& text() const { return text_; }

 private:
  std::string Translate(std::string_view& rest, const std::string& scope, bool in_json) {
    std::string rule;
    while (!rest.empty() && !rest.starts_with("(=")) {
      if (rest.starts_with("TagDispatch(")) return rule + AddTextWithout(rest);
      if (rest.starts_with("Regex(")) {
        rule += AddPattern(rest);
      } else if (rest[0] == '"' || rest[0] == '[') {
        rule += Respell(TakeQuoted(rest), in_json);
      } else if (rest[0] == '{') {
        const size_t end = rest.find('}') + 1;
        rule += absl::StrReplaceAll(std::string(rest.substr(0, end)), {{" ", ""}, {"-1", ""}});
        rest.remove_prefix(end);
      } else if (absl::ascii_isalpha(rest[0]) || rest[0] == '_') {
        rule += scope;
        for (; !rest.empty() &&
               (absl::ascii_isalnum(rest[0]) || std::string_view("_-.").find(rest[0]) != rest.npos);
             rest.remove_prefix(1)) {
          rule += absl::ascii_isalnum(rest[0]) ? std::string(1, rest[0])
                                               : fmt::format("-{:x}", rest[0]);
        }
      } else {
        rule += rest[0];
        rest.remove_prefix(1);
      }
    }
    return rule;
  }

  // A string or a class of characters, with its ends.
  static std::string_view TakeQuoted(std::string_view& rest) {
    const char close = rest[0] == '"' ? '"' : ']';
    size_t end = 1;
    while (rest.at(end) != close) end += rest[end] == '\\' ? 2 : 1;
    const std::string_view quoted = rest.substr(0, end + 1);
    rest.remove_prefix(end + 1);
    return quoted;
  }

  static std::string Respell(std::string_view quoted, bool in_json) {
    std::string text = absl::StrReplaceAll(std::string(quoted), {{R"(\\)", R"(\\)"},
                                                                 {R"(\0)", R"(\x00)"},
                                                                 {R"(\a)", R"(\x07)"},
                                                                 {R"(\b)", R"(\x08)"},
                                                                 {R"(\v)", R"(\x0b)"},
                                                                 {R"(\f)", R"(\x0c)"},
                                                                 {R"(\e)", R"(\x1b)"},
                                                                 {R"(\-)", R"(\x2d)"},
                                                                 {R"(\')", "'"},
                                                                 {R"(\?)", "?"}});
    if (in_json && text == R"([\x00-\U0010ffff])") text = "[^]";
    if (in_json && text.starts_with("[^")) text.insert(2, R"("\\\x00-\x1f)");
    return text;
  }

  static std::string Unquoted(std::string_view& rest) {
    rest.remove_prefix(rest.find('"'));
    const std::string_view quoted = TakeQuoted(rest);
    // The library writes a character past ASCII and below 256 as one byte's escape.
    std::string text;
    absl::CUnescape(absl::StrReplaceAll(std::string(quoted.substr(1, quoted.size() - 2)),
                                        {{R"(\\)", R"(\\)"}, {R"(\x)", R"(\u00)"}}),
                    &text);
    return text;
  }

  std::string NewScope() { return fmt::format("part{}-", ++scopes_); }

  std::string AddPattern(std::string_view& rest) {
    const std::string pattern = Unquoted(rest);
    const bool in_json = !rest.starts_with(')');
    rest.remove_prefix(rest.find(')') + 1);
    const std::string scope = NewScope();
    AddGrammar(xgrammar::Grammar::FromRegex(pattern), scope, in_json);
    return scope + "root";
  }

  // Rule n has read the marker's first n characters. No marker has its first character twice.
  std::string AddTextWithout(std::string_view& rest) {
    const std::string marker = Unquoted(rest);
    const std::string scope = NewScope();
    const std::string first = fmt::format("\\U{:08x}", uint32_t{FirstCharacter(marker).code});
    int state = 0;
    for (std::string_view left = marker; !left.empty(); ++state) {
      const Utf8Character next = FirstCharacter(left);
      const std::string wanted = fmt::format("\\U{:08x}", uint32_t{next.code});
      left.remove_prefix(next.size);
      text_ += fmt::format("{0}{1}{2}([^{3}{4}] {0}0 | [{3}] {0}1", scope, state, kDefines, first,
                           wanted);
      if (state > 0 && !left.empty())
        text_ += fmt::format(" | [{}] {}{}", wanted, scope, state + 1);
      text_ += ")?\n";
    }
    return scope + "0";
  }

  std::string text_;
  int scopes_ = 0;
};

}  // namespace

absl::StatusOr<std::string> ToGbnf(const std::string& tag) try {
  GbnfWriter writer;
  writer.AddGrammar(std::get<xgrammar::Grammar>(xgrammar::Grammar::FromStructuralTag(tag)), "",
                    false);
  return writer.text();
} catch (const std::exception& error) {
  return InvalidArgument("the answer's format cannot be written for llama-server: {:.300}",
                         error.what());
}

}  // namespace memshift
