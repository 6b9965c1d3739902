#include "core/session/words.h"

#include <xxhash.h>

#include <algorithm>

#include "absl/strings/ascii.h"

namespace memshift {
namespace {

constexpr int kLongestWord = 40;  // tokens; a UUID takes up to 36

bool IsLetter(char byte) { return absl::ascii_isalpha(byte) || static_cast<uint8_t>(byte) >= 0x80; }
bool IsPlain(char byte) { return IsLetter(byte) || absl::ascii_isdigit(byte); }
bool IsJoiner(char byte) { return std::string_view("_-.:/@").find(byte) != std::string_view::npos; }

// Whether `next` goes on with `text`. A joiner does so only between letters or digits.
bool Continues(std::string_view text, std::string_view next, std::string_view after) {
  if (text.empty() || next.empty()) return false;
  if (IsJoiner(text.back())) return text.size() > 1 && IsPlain(text.end()[-2]) && IsPlain(next[0]);
  if (!IsPlain(text.back())) return false;
  if (!IsJoiner(next[0])) return IsPlain(next[0]);
  return next.size() > 1 ? IsPlain(next[1]) : !after.empty() && IsPlain(after[0]);
}

}  // namespace

std::vector<Word> SplitIntoWords(const Transcript& transcript, const Spelling& spell) {
  const auto bytes = [&](int at) {
    return at < transcript.size() ? spell(transcript.prompt.tokens[at]) : std::string_view();
  };
  std::vector<Word> words;
  for (int message = 0; message < transcript.messages.size(); ++message) {
    const MessageSpan& span = transcript.messages[message];
    for (int first = span.first, end = 0; first < span.end; first = end) {
      std::string text(bytes(first));
      for (end = first + 1; end < std::min(span.end, first + kLongestWord) &&
                            Continues(text, bytes(end), bytes(end + 1));
           ++end) {
        text += bytes(end);
      }
      Word word{.first = first,
                .tokens = end - first,
                .message = message,
                .has_letter = std::ranges::any_of(text, IsLetter),
                .has_capital = std::ranges::any_of(text, absl::ascii_isupper),
                .has_digit = std::ranges::any_of(text, absl::ascii_isdigit)};
      absl::AsciiStrToLower(&text);
      if (text.size() > 1 && text[0] == ' ') text.erase(0, 1);
      // A control token prints nothing.
      word.text =
          text.empty() ? transcript.prompt.tokens[first] : XXH3_64bits(text.data(), text.size());
      words.push_back(word);
    }
  }
  return words;
}

}  // namespace memshift
