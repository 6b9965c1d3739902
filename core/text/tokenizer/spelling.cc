#include "core/text/tokenizer/spelling.h"

#include <array>
#include <charconv>

#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

// Code point to byte, or -1. Visible Latin-1 bytes spell themselves; the other 68 take the code
// points from U+0100 on, in order.
constexpr auto kByteOfCode = [] {
  std::array<int, 256 + 68> table{};
  int next = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    table[byte] = visible ? byte : -1;
    if (!visible) table[next++] = byte;
  }
  return table;
}();

}  // namespace

std::optional<std::string> ByteLevelBytes(std::string_view token) {
  std::string bytes;
  while (!token.empty()) {
    const Utf8Character character = FirstCharacter(token);
    if (character.code >= kByteOfCode.size() || kByteOfCode[character.code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kByteOfCode[character.code]);
    token.remove_prefix(character.size);
  }
  return bytes;
}

std::optional<unsigned char> FallbackByte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || token[5] != '>') return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return byte;
}

}  // namespace memshift
