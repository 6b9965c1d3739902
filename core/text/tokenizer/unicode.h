// UTF-8 and the few Unicode properties that tokenizers and templates need.
#pragma once

#include <string>
#include <string_view>

namespace memshift {

inline constexpr std::string_view kReplacementCharacter = "\xEF\xBF\xBD";

struct Utf8Character {
  enum Form { kValid, kInvalid, kCutShort };

  Form form;
  int size;  // At least 1. For the bad forms, the bytes that one U+FFFD should stand for.
  char32_t code;
};

// The character at the front of `text`, which must not be empty.
Utf8Character FirstCharacter(std::string_view text);

// The character at the back of `text`, which must be valid and not empty.
Utf8Character LastCharacter(std::string_view text);

bool IsValidUtf8(std::string_view text);

void AppendUtf8(char32_t code, std::string& out);

// Unicode's White_Space property.
bool IsWhitespace(char32_t code);

// Normalization form C of valid UTF-8.
std::string ToNfc(std::string_view text);

}  // namespace memshift
