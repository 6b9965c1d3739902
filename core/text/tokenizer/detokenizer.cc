#include "core/text/tokenizer/detokenizer.h"

#include <utility>

#include "core/text/tokenizer/unicode.h"

namespace memshift {

TokenSpelling::TokenSpelling(const Tokenizer& tokenizer, const std::vector<std::string>& markers)
    : tokenizer_(tokenizer) {
  for (const auto& [token, spelled] : tokenizer.special_tokens()) {
    for (const std::string& marker : markers) {
      if (marker.find(spelled) != marker.npos) shown_[token] = spelled;
    }
  }
}

std::string Detokenizer::Push(TokenId token) {
  std::string_view bytes =
      spelling_ != nullptr ? spelling_->Of(token) : tokenizer_->TokenBytes(token);
  if (bytes.empty()) return "";
  if (std::exchange(strip_space_, false) && bytes[0] == ' ') bytes.remove_prefix(1);
  pending_ += bytes;

  std::string text;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const Utf8Character character = FirstCharacter(rest);
    if (character.form == Utf8Character::kCutShort) break;
    text += character.form == Utf8Character::kValid ? rest.substr(0, character.size)
                                                    : kReplacementCharacter;
    rest.remove_prefix(character.size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return text;
}

std::string Detokenizer::Flush() {
  return std::exchange(pending_, "").empty() ? "" : std::string(kReplacementCharacter);
}

}  // namespace memshift
