#include "core/text/tokenizer/added_tokens.h"

#include "core/text/tokenizer/unicode.h"

namespace memshift {

void AddedTokenMatcher::Add(std::string_view spelling, const AddedToken& token) {
  if (spelling.empty()) return;
  uint32_t node = 0;
  for (const char byte : spelling) {
    const auto [edge, is_new] = edges_.try_emplace(Edge(node, byte), nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = edge->second;
  }
  nodes_[node] = token;
  first_bytes_.set(static_cast<unsigned char>(spelling[0]));
  has_control_tokens_ |= token.control;
}

std::optional<AddedTokenMatcher::Match> AddedTokenMatcher::Find(std::string_view text,
                                                                const std::vector<bool>& trusted,
                                                                size_t from) const {
  for (size_t begin = from; begin < text.size(); ++begin) {
    if (!first_bytes_[static_cast<unsigned char>(text[begin])]) continue;
    const AddedToken* token = nullptr;
    size_t end = 0;
    uint32_t node = 0;
    bool all_trusted = !trusted.empty();
    for (size_t at = begin; at < text.size(); ++at) {
      const auto edge = edges_.find(Edge(node, text[at]));
      if (edge == edges_.end()) break;
      node = edge->second;
      all_trusted = all_trusted && trusted[at];
      if (nodes_[node] && (all_trusted || !nodes_[node]->control)) {
        token = &*nodes_[node];
        end = at + 1;
      }
    }
    if (token == nullptr) continue;

    while (token->lstrip && begin > from) {
      const Utf8Character before = LastCharacter(text.substr(0, begin));
      if (!IsWhitespace(before.code)) break;
      begin -= before.size;
    }
    while (token->rstrip && end < text.size()) {
      const Utf8Character after = FirstCharacter(text.substr(end));
      if (!IsWhitespace(after.code)) break;
      end += after.size;
    }
    return Match{begin, end, token->id};
  }
  return std::nullopt;
}

}  // namespace memshift
