#include "core/text/words/stems.h"

#include <libstemmer.h>
#include <utf8proc.h>

#include <algorithm>
#include <cstdlib>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "base/status.h"

namespace memshift {
namespace {

struct Character {
  int32_t code;
  std::string_view bytes;
};

const uint8_t* Unsigned(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

// A byte that is not UTF-8 counts as a space.
Character ReadCharacter(std::string_view text) {
  int32_t code = 0;
  const auto size = utf8proc_iterate(Unsigned(text), text.size(), &code);
  return size > 0 ? Character{code, text.substr(0, size)} : Character{' ', text.substr(0, 1)};
}

bool IsWordCharacter(int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NO;  // L, M and N.
}

bool IsUnspaced(int32_t code) {
  return (code >= 0x0E00 && code <= 0x0EFF) ||  // Thai, Lao
         (code >= 0x1000 && code <= 0x109F) ||  // Myanmar
         (code >= 0x1780 && code <= 0x17FF) ||  // Khmer
         (code >= 0x3040 && code <= 0x9FFF) ||  // Kana, Han
         (code >= 0xAC00 && code <= 0xD7AF) ||  // Hangul, whose words carry their particles
         (code >= 0x20000 && code <= 0x3FFFF);  // Rare Han
}

// utf8proc sorts a run of combining marks in quadratic time, so it gets the text in slices. One
// ends between two graphemes, unless a grapheme is longer than any script needs.
size_t SliceSize(std::string_view text) {
  constexpr size_t kSliceBytes = 128;
  size_t size = 0;
  for (int32_t previous = 0; size < std::min(text.size(), 2 * kSliceBytes);) {
    const Character next = ReadCharacter(text.substr(size));
    if (size >= kSliceBytes && utf8proc_grapheme_break(previous, next.code)) break;
    previous = next.code;
    size += next.bytes.size();
  }
  return size;
}

std::string Fold(std::string_view text) {
  constexpr auto kOptions = static_cast<utf8proc_option_t>(  // NOLINT: the enum is a set of bits.
      UTF8PROC_STABLE | UTF8PROC_COMPOSE | UTF8PROC_COMPAT | UTF8PROC_CASEFOLD | UTF8PROC_IGNORE);
  std::string folded;
  while (!text.empty()) {
    const std::string_view slice = text.substr(0, SliceSize(text));
    text.remove_prefix(slice.size());
    if (std::ranges::all_of(slice, absl::ascii_isascii)) {
      for (const char c : slice) folded += absl::ascii_tolower(c);
      continue;
    }
    uint8_t* mapped = nullptr;
    const auto size = utf8proc_map(Unsigned(slice), slice.size(), &mapped, kOptions);
    if (size > 0) folded.append(reinterpret_cast<const char*>(mapped), size);
    std::free(mapped);
  }
  return folded;
}

}  // namespace

std::string_view Stem(std::string_view word, Stemmer kind) {
  using Owned = std::unique_ptr<sb_stemmer, void (*)(sb_stemmer*)>;
  thread_local const Owned english(sb_stemmer_new("english", "UTF_8"), sb_stemmer_delete);
  thread_local const Owned porter(sb_stemmer_new("porter", "UTF_8"), sb_stemmer_delete);
  constexpr size_t kLongestEnglishWord = 64;
  if (word.size() > kLongestEnglishWord) return word;
  sb_stemmer* const stemmer = (kind == Stemmer::kPorter ? porter : english).get();
  MEMSHIFT_CHECK(stemmer != nullptr);
  const sb_symbol* stem = sb_stemmer_stem(stemmer, Unsigned(word), word.size());
  MEMSHIFT_CHECK(stem != nullptr);
  return {reinterpret_cast<const char*>(stem), static_cast<size_t>(sb_stemmer_length(stemmer))};
}

void ForEachWord(std::string_view text, absl::FunctionRef<void(std::string_view)> visit) {
  const std::string folded = Fold(text) + ' ';
  const std::string_view all = folded;
  size_t word_bytes = 0;      // Of the word that ends at `at`.
  size_t unspaced_bytes = 0;  // Of the character before `at`, if its script has no spaces.
  for (size_t at = 0; at < all.size();) {
    const auto [code, bytes] = ReadCharacter(all.substr(at));
    const bool in_word = IsWordCharacter(code);
    const bool unspaced = in_word && IsUnspaced(code);
    if (in_word && !unspaced) {
      word_bytes += bytes.size();
    } else if (word_bytes > 0) {
      visit(Stem(all.substr(at - word_bytes, word_bytes)));
      word_bytes = 0;
    }
    if (unspaced) {
      visit(bytes);
      if (unspaced_bytes > 0) visit(all.substr(at - unspaced_bytes, unspaced_bytes + bytes.size()));
    }
    unspaced_bytes = unspaced ? bytes.size() : 0;
    at += bytes.size();
  }
}

}  // namespace memshift
