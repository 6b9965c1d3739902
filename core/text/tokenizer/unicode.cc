#include "core/text/tokenizer/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

namespace memshift {
namespace {

int CombiningClass(int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc orders marks in quadratic time, which a client could exploit, so we sort them here.
std::vector<int32_t> Decompose(std::string_view text) {
  std::vector<int32_t> codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    text.remove_prefix(character.size);
    std::array<int32_t, 8> parts{};  // No canonical decomposition is longer than 4.
    const auto count = utf8proc_decompose_char(character.code, parts.data(), parts.size(),
                                               UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), CombiningClass);
    const auto end = std::find_if_not(marks, codes.end(), CombiningClass);
    if (end - marks > 1) std::ranges::stable_sort(marks, end, {}, CombiningClass);
    marks = end;
  }
  return codes;
}

}  // namespace

Utf8Character FirstCharacter(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text[0]);
  if (lead < 0x80) return {Utf8Character::kValid, 1, lead};
  if (lead < 0xC2 || lead > 0xF4) return {Utf8Character::kInvalid, 1, 0};
  const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and codes past U+10FFFF.
  int low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  int high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code = lead & (0x7F >> size);
  for (int i = 1; i < size; ++i, low = 0x80, high = 0xBF) {
    if (i == text.size()) return {Utf8Character::kCutShort, i, 0};
    const auto byte = static_cast<unsigned char>(text[i]);
    if (byte < low || byte > high) return {Utf8Character::kInvalid, i, 0};
    code = code << 6 | (byte & 0x3F);
  }
  return {Utf8Character::kValid, size, code};
}

Utf8Character LastCharacter(std::string_view text) {
  size_t start = text.size() - 1;
  while (start > 0 && (text[start] & 0xC0) == 0x80) --start;
  return FirstCharacter(text.substr(start));
}

bool IsValidUtf8(std::string_view text) {
  while (!text.empty()) {
    const Utf8Character character = FirstCharacter(text);
    if (character.form != Utf8Character::kValid) return false;
    text.remove_prefix(character.size);
  }
  return true;
}

void AppendUtf8(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  out.append(bytes.begin(), bytes.begin() + utf8proc_encode_char(code, bytes.data()));
}

bool IsWhitespace(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
         category == UTF8PROC_CATEGORY_ZP;
}

std::string ToNfc(std::string_view text) {
  // Nothing below U+0300 changes or combines.
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0xCC; })) {
    return std::string(text);
  }
  constexpr auto kCompose = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  // Some utf8proc releases swallow this vowel after a Hangul syllable. It never composes.
  constexpr int32_t kHangulOYae = 0x11A7;
  std::vector<int32_t> codes = Decompose(text);
  std::string out;
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kHangulOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, kCompose);
    for (auto code = begin; code < begin + count; ++code) AppendUtf8(*code, out);
    begin = end;
  }
  return out;
}

}  // namespace memshift
