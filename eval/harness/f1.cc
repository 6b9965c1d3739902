#include "eval/harness/f1.h"

#include <utf8proc.h>

#include <algorithm>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "core/text/tokenizer/unicode.h"
#include "core/text/words/stems.h"

namespace memshift {
namespace {

std::string Normalized(std::string_view text) {
  std::string plain;
  while (!text.empty()) {
    const Utf8Character next = FirstCharacter(text);
    text.remove_prefix(next.size);
    if (next.form != Utf8Character::kValid) continue;
    if (next.code < 0x80 && absl::ascii_ispunct(next.code)) continue;
    AppendUtf8(IsWhitespace(next.code) ? ' ' : utf8proc_tolower(next.code), plain);
  }
  return plain;
}

std::vector<std::string> Pieces(std::string_view text, char separator) {
  return absl::StrSplit(absl::string_view(text.data(), text.size()), separator);
}

std::vector<std::string> SortedStems(std::string_view text) {
  std::vector<std::string> stems;
  for (const std::string& word : Pieces(Normalized(text), ' ')) {
    if (word.empty() || word == "a" || word == "an" || word == "the" || word == "and") continue;
    // NLTK, which the official scorer uses, leaves short words alone.
    stems.emplace_back(word.size() <= 2 ? std::string_view(word) : Stem(word, Stemmer::kPorter));
  }
  std::ranges::sort(stems);
  return stems;
}

double WordF1(std::string_view given, std::string_view expected) {
  const auto left = SortedStems(given);
  const auto right = SortedStems(expected);
  std::vector<std::string> common;
  std::ranges::set_intersection(left, right, std::back_inserter(common));
  return common.empty() ? 0 : 2.0 * common.size() / (left.size() + right.size());
}

}  // namespace

double AnswerF1(std::string_view given, std::string_view expected, Category category) {
  if (category == Category::kOpenDomain) expected = expected.substr(0, expected.find(';'));
  if (category != Category::kMultiHop) return WordF1(given, expected);
  const auto items = Pieces(expected, ',');
  double sum = 0;
  for (const std::string& item : items) {
    double best = 0;
    for (const std::string& piece : Pieces(given, ',')) best = std::max(best, WordF1(piece, item));
    sum += best;
  }
  return sum / items.size();
}

}  // namespace memshift
