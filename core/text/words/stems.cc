#include "core/text/words/stems.h"

#include <libstemmer.h>
#include <unicode/normalizer2.h>
#include <unicode/translit.h>
#include <unicode/uchar.h>
#include <unicode/uscript.h>
#include <unicode/utf8.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/status.h"

namespace memshift {
namespace {

constexpr size_t kLongestStemmed = 64;  // bytes

struct Character {
  int32_t code;
  std::string_view bytes;
};

// A byte that is not UTF-8 counts as a space.
Character ReadCharacter(std::string_view text) {
  int32_t code = 0;
  int32_t size = 0;
  // NOLINTNEXTLINE(bugprone-inc-dec-in-conditions): within ICU's macro.
  U8_NEXT(reinterpret_cast<const uint8_t*>(text.data()), size, std::min<int32_t>(text.size(), 4),
          code);
  return {code < 0 ? ' ' : code, text.substr(0, size)};
}

bool IsAscii(std::string_view text) { return std::ranges::all_of(text, absl::ascii_isascii); }

bool IsWordCharacter(int32_t code) {
  return (U_GET_GC_MASK(code) & (U_GC_L_MASK | U_GC_M_MASK | U_GC_N_MASK)) != 0;
}

bool IsUnspaced(int32_t code) {
  return (code >= 0x0E00 && code <= 0x0EFF) ||  // Thai, Lao
         (code >= 0x1000 && code <= 0x109F) ||  // Myanmar
         (code >= 0x1780 && code <= 0x17FF) ||  // Khmer
         (code >= 0x3040 && code <= 0x9FFF) ||  // Kana, Han
         (code >= 0xAC00 && code <= 0xD7AF) ||  // Hangul, whose words carry their particles
         (code >= 0x20000 && code <= 0x3FFFF);  // Rare Han
}

// A run of combining marks is sorted in quadratic time, so the text goes in slices. One ends where
// it cannot matter, unless the run is longer than any script needs.
std::string FoldCase(std::string_view text) {
  constexpr size_t kSliceBytes = 128;
  UErrorCode error = U_ZERO_ERROR;
  const icu::Normalizer2* const folder = icu::Normalizer2::getNFKCCasefoldInstance(error);
  MEMSHIFT_CHECK(U_SUCCESS(error));
  std::string folded;
  icu::StringByteSink<std::string> sink(&folded);
  while (!text.empty()) {
    size_t size = 0;
    while (size < std::min(text.size(), 2 * kSliceBytes)) {
      const Character next = ReadCharacter(text.substr(size));
      if (size >= kSliceBytes && folder->hasBoundaryBefore(next.code)) break;
      size += next.bytes.size();
    }
    folder->normalizeUTF8(0, text.substr(0, size), sink, nullptr, error);
    text.remove_prefix(size);
  }
  return folded;
}

// `algorithm` is one of Snowball's. Valid until the thread's next call.
std::string_view StemBy(const char* algorithm, std::string_view word) {
  thread_local std::map<const char*, std::unique_ptr<sb_stemmer, void (*)(sb_stemmer*)>> stemmers;
  if (word.size() > kLongestStemmed) return word;
  auto found = stemmers.find(algorithm);
  if (found == stemmers.end()) {
    found = stemmers.try_emplace(algorithm, sb_stemmer_new(algorithm, "UTF_8"), sb_stemmer_delete)
                .first;
  }
  sb_stemmer* const stemmer = found->second.get();
  MEMSHIFT_CHECK(stemmer != nullptr);
  const sb_symbol* stem =
      sb_stemmer_stem(stemmer, reinterpret_cast<const sb_symbol*>(word.data()), word.size());
  MEMSHIFT_CHECK(stem != nullptr);
  return {reinterpret_cast<const char*>(stem), static_cast<size_t>(sb_stemmer_length(stemmer))};
}

// Its decomposition, less the marks.
std::string WithoutMarks(std::string_view word) {
  UErrorCode error = U_ZERO_ERROR;
  std::string parts;
  icu::StringByteSink<std::string> sink(&parts);
  icu::Normalizer2::getNFDInstance(error)->normalizeUTF8(
      0, icu::StringPiece(word.data(), word.size()), sink, nullptr, error);
  std::string bare;
  for (std::string_view rest = parts; !rest.empty();) {
    const auto [code, bytes] = ReadCharacter(rest);
    if (u_charType(code) != U_NON_SPACING_MARK) bare += bytes;
    rest.remove_prefix(bytes.size());
  }
  return bare;
}

// For the letters that are no other with a mark, such as ø, ł and ı.
std::string SpelledInAscii(const std::string& word) {
  if (IsAscii(word)) return word;
  UErrorCode error = U_ZERO_ERROR;
  thread_local const std::unique_ptr<icu::Transliterator> speller(
      icu::Transliterator::createInstance("Latin-ASCII", UTRANS_FORWARD, error));
  MEMSHIFT_CHECK(speller != nullptr);
  icu::UnicodeString text = icu::UnicodeString::fromUTF8(word);
  speller->transliterate(text);
  std::string spelled;
  return text.toUTF8String(spelled);
}

// A word tells its script and not its language, so each script has the stemmer of one. Marks go
// where writers often leave them out, and stay where they are the vowels, as in India's scripts.
std::string SearchForm(std::string_view word) {
  if (word.size() > 4 * kLongestStemmed) return std::string(word);
  UErrorCode error = U_ZERO_ERROR;
  switch (uscript_getScript(ReadCharacter(word).code, &error)) {
    case USCRIPT_LATIN:
    case USCRIPT_COMMON:
      return std::string(StemBy("english", SpelledInAscii(WithoutMarks(word))));
    case USCRIPT_CYRILLIC:
      return WithoutMarks(
          StemBy("russian", absl::StrReplaceAll(std::string(word), {{"\u0301", ""}})));
    case USCRIPT_GREEK:
      return std::string(StemBy("greek", WithoutMarks(word)));
    case USCRIPT_ARABIC:
      return std::string(StemBy("arabic", WithoutMarks(word)));
    case USCRIPT_HEBREW:
      return WithoutMarks(word);
    case USCRIPT_DEVANAGARI:
      return std::string(StemBy("hindi", word));
    case USCRIPT_TAMIL:
      return std::string(StemBy("tamil", word));
    case USCRIPT_ARMENIAN:
      return std::string(StemBy("armenian", word));
    default:
      return std::string(word);
  }
}

}  // namespace

std::string_view Stem(std::string_view word, Stemmer kind) {
  return StemBy(kind == Stemmer::kPorter ? "porter" : "english", word);
}

void ForEachWord(std::string_view text, absl::FunctionRef<void(std::string_view)> visit) {
  const std::string folded = FoldCase(text) + ' ';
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
      const std::string_view word = all.substr(at - word_bytes, word_bytes);
      IsAscii(word) ? visit(Stem(word)) : visit(SearchForm(word));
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
