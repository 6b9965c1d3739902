#include "core/reuse/terms.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "core/text/words/stems.h"

namespace memshift {
namespace {

constexpr int kLongestTerm = 40;  // tokens; a UUID takes up to 36
// Rarity rises with the logarithm of the id, from the first id past the bytes to this share of all.
constexpr double kFirstWordId = 256;
constexpr double kCommonShare = 0.125;

bool HasLetters(std::string_view bytes) {
  return std::ranges::any_of(
      bytes, [](char byte) { return absl::ascii_isalpha(byte) || !absl::ascii_isascii(byte); });
}

double RarityOf(std::span<const TokenId> tokens, const Tokenizer& tokenizer) {
  const double common = std::max(kCommonShare * tokenizer.vocabulary_size(), 2 * kFirstWordId);
  double rarity = 0;
  int pieces = 0;
  for (const TokenId token : tokens) {
    const std::string_view bytes = tokenizer.TokenBytes(token);
    if (HasDigit(bytes)) return 1;
    if (!HasLetters(bytes) || bytes.starts_with('\'')) continue;
    if (++pieces > 1) return 1;
    rarity = std::log(token / kFirstWordId) / std::log(common / kFirstWordId);
  }
  return std::clamp(rarity, 0.0, 1.0);
}

bool OpensSentence(std::span<const TokenId> before, const Tokenizer& tokenizer) {
  const std::string_view last = before.empty() ? "" : tokenizer.TokenBytes(before.back());
  return last.empty() || std::string_view(".?!:\n").find(last.back()) != std::string_view::npos;
}

}  // namespace

std::vector<Term> SplitIntoTerms(std::span<const TokenId> tokens, int first,
                                 const Tokenizer& tokenizer) {
  std::vector<Term> terms;
  for (int at = first; at < tokens.size(); ++at) {
    const std::string_view bytes = tokenizer.TokenBytes(tokens[at]);
    if (terms.empty() || bytes.empty() || absl::ascii_isspace(bytes.front()) ||
        terms.back().text.ends_with('\n') || terms.back().span.tokens == kLongestTerm) {
      terms.push_back({.span = {at}});
    }
    ++terms.back().span.tokens;
    terms.back().text += bytes;
  }
  for (Term& term : terms) {
    term.rarity = RarityOf(tokens.subspan(term.span.first, term.span.tokens), tokenizer);
    if (!OpensSentence(tokens.first(term.span.first), tokenizer)) continue;
    // Its capital says nothing, but makes it another and rarer token.
    const std::string word(absl::StripLeadingAsciiWhitespace(term.text));
    if (const auto usual = tokenizer.EncodeText(" " + absl::AsciiStrToLower(word)); usual.ok()) {
      term.rarity = std::min(term.rarity, RarityOf(*usual, tokenizer));
    }
  }
  return terms;
}

std::vector<std::string> WordsOf(std::string_view text) {
  std::vector<std::string> words;
  ForEachWord(text, [&](std::string_view word) {
    if (word.size() > 1 || HasDigit(word)) words.emplace_back(word);
  });
  return words;
}

std::string TextOf(std::span<const TokenId> tokens, const Tokenizer& tokenizer) {
  std::string text;
  for (const TokenId token : tokens) {
    const std::string_view bytes = tokenizer.TokenBytes(token);
    text += bytes.empty() ? " " : bytes;
  }
  return text;
}

bool HasDigit(std::string_view text) { return std::ranges::any_of(text, absl::ascii_isdigit); }

}  // namespace memshift
