#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "core/text/tokenizer/token.h"
#include "nlohmann/json_fwd.hpp"

namespace memshift {

// The "model" stage of tokenizer.json: byte-pair encoding. Threads may share one.
class Bpe {
 public:
  // Encode never gives an id in `forbidden`, even if the vocabulary and merges could build it.
  static absl::StatusOr<Bpe> Parse(const nlohmann::json& model, bool byte_level,
                                   const std::set<TokenId>& forbidden);

  // Appends the word's tokens, in O(n log n) for n bytes.
  void Encode(std::string_view word, std::vector<TokenId>& out) const;

 private:
  static constexpr TokenId kNoToken = -1;

  struct Merge {
    uint32_t rank;
    TokenId result;
  };

  struct Entry {
    TokenId id;
    bool whole_word = false;  // A word of just this spelling encodes to `id`.
  };

  absl::Status ParseMerges(const nlohmann::json& model, const std::set<TokenId>& forbidden);
  const Entry* FindEntry(std::string_view spelling) const;
  void EncodePiece(std::string_view piece, std::vector<TokenId>& out) const;
  void AppendSymbols(std::string_view piece, std::vector<TokenId>& out) const;
  void MergeSymbols(std::vector<TokenId>& tokens, size_t first) const;

  absl::flat_hash_map<std::string, Entry> entries_;
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  std::array<TokenId, 256> byte_tokens_{};
  bool byte_level_ = false;
  // No token spans the end of a word and the next metaspace, so text may be cut there. Llama 2 and
  // Mistral have no pre-tokenizer cuts, and would otherwise merge a whole prompt in one heap.
  bool cut_at_metaspace_ = false;
};

}  // namespace memshift
