#include "services/common/word_print.h"

#include <utf8proc.h>
#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "absl/functional/function_ref.h"
#include "absl/strings/ascii.h"

namespace memshift {
namespace {

constexpr size_t kNoteWords = 16;
constexpr size_t kLengthOfAPair = 6;  // It tells as much as a word of so many letters.

// Takes one character off the text. An escape is a blank, unless it spells a character's number.
int32_t TakeCharacter(std::string_view& text) {
  int32_t character = ' ';
  size_t size = std::min<size_t>(text.size(), text.starts_with("\\u") ? 6 : 2);
  if (text[0] != '\\') {
    const auto* const bytes = reinterpret_cast<const uint8_t*>(text.data());
    size = std::max<ptrdiff_t>(1, utf8proc_iterate(bytes, text.size(), &character));
  } else if (size == 6) {
    std::from_chars(text.data() + 2, text.data() + size, character, 16);
  }
  text.remove_prefix(size);
  // JSON spells what is past 16 bits as two surrogates.
  return character < 0 || character > 0xFFFF || (character >> 11) == (0xD800 >> 11) ? ' '
                                                                                    : character;
}

// A word is a run of ASCII letters and digits, or two neighbouring characters outside ASCII.
void ForEachHash(std::string_view text,
                 absl::FunctionRef<void(uint16_t hash, size_t length)> take) {
  std::string word;
  for (int32_t before = 0; !text.empty() || !word.empty();) {
    const int32_t character = text.empty() ? ' ' : TakeCharacter(text);
    if (character < 0x80 && absl::ascii_isalnum(character)) {
      word += absl::ascii_tolower(character);
    } else if (!word.empty()) {
      take(XXH3_64bits(word.data(), word.size()), word.size());
      word.clear();
    }
    if (std::min(before, character) >= 0x80) {
      take(XXH3_64bits_withSeed("", 0, int64_t{before} << 16 | character), kLengthOfAPair);
    }
    before = character;
  }
}

std::string Pack(const std::set<uint16_t>& sorted) {
  std::string print;
  for (const uint16_t hash : sorted)
    print += {static_cast<char>(hash >> 8), static_cast<char>(hash)};
  return print;
}

}  // namespace

std::string PrintOfText(std::string_view text) {
  std::set<uint16_t> hashes;
  ForEachHash(text, [&](uint16_t hash, size_t /*length*/) { hashes.insert(hash); });
  return Pack(hashes);
}

std::string PrintOfNote(std::string_view text) {
  std::set<std::pair<size_t, uint16_t>> longest;
  ForEachHash(text, [&](uint16_t hash, size_t length) {
    longest.emplace(length, hash);
    if (longest.size() > kNoteWords) longest.erase(longest.begin());
  });
  std::set<uint16_t> hashes;
  for (const auto& [length, hash] : longest) hashes.insert(hash);
  return Pack(hashes);
}

bool MayQuote(std::string_view text_print, std::string_view note_print) {
  size_t missing = 0;
  for (size_t wanted = 0, at = 0; wanted < note_print.size(); wanted += 2) {
    const std::string_view hash = note_print.substr(wanted, 2);
    while (at + 2 <= text_print.size() && text_print.substr(at, 2) < hash) at += 2;
    missing += text_print.substr(at, 2) != hash ? 1 : 0;
  }
  return missing <= note_print.size() / 2 / 6;
}

}  // namespace memshift
