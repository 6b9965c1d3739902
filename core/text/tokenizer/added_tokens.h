#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "core/text/tokenizer/token.h"

namespace memshift {

struct AddedToken {
  TokenId id = 0;
  bool control = false;  // Only trusted text may spell it.
  bool lstrip = false;   // Swallows the whitespace before it.
  bool rstrip = false;
};

// Finds added tokens in text: the leftmost first, and the longest there.
class AddedTokenMatcher {
 public:
  struct Match {
    size_t begin;
    size_t end;
    TokenId id;
  };

  void Add(std::string_view spelling, const AddedToken& token);

  // The first match at or after `from`. `trusted` has a flag for each byte, or is empty if none is
  // trusted. A control token with one untrusted byte is passed over.
  std::optional<Match> Find(std::string_view text, const std::vector<bool>& trusted,
                            size_t from) const;

  bool has_control_tokens() const { return has_control_tokens_; }

 private:
  static uint64_t Edge(uint64_t node, unsigned char byte) { return node << 8 | byte; }

  // A trie whose root is node 0.
  absl::flat_hash_map<uint64_t, uint32_t> edges_;
  std::vector<std::optional<AddedToken>> nodes_ = {std::nullopt};
  std::bitset<256> first_bytes_;
  bool has_control_tokens_ = false;
};

}  // namespace memshift
