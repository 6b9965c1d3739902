// How vocabularies spell bytes as printable text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace memshift {

// U+2581, which stands for a space in byte-fallback vocabularies.
inline constexpr std::string_view kMetaspace = "\xE2\x96\x81";

// The bytes of a byte-level token, or nothing if it has a character outside that alphabet.
std::optional<std::string> ByteLevelBytes(std::string_view token);

// The byte of a token such as "<0x0A>".
std::optional<unsigned char> FallbackByte(std::string_view token);

}  // namespace memshift
