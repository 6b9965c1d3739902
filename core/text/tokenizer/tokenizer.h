#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "core/text/tokenizer/added_tokens.h"
#include "core/text/tokenizer/bpe.h"
#include "core/text/tokenizer/normalizer.h"
#include "core/text/tokenizer/pre_tokenizer.h"
#include "core/text/tokenizer/token.h"

namespace memshift {

struct TokenizerConfig;

// A model's tokenizer.json. Immutable, so threads may share one.
//
// A control token is an added token that is special or looks like markup, as <think> does. Only
// trusted bytes can spell one; other text that spells one is encoded as ordinary characters.
class Tokenizer {
 public:
  // Unimplemented names a feature that the file uses and we lack.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Load(const std::filesystem::path& model_dir);

  // From the contents of those files. Errors name `place`.
  static absl::StatusOr<std::unique_ptr<Tokenizer>> Make(const nlohmann::json& file,
                                                         const TokenizerConfig& config,
                                                         const std::filesystem::path& place);

  // Untrusted text in the middle of a prompt: no BOS, no prefix space and no control token.
  // Invalid UTF-8 is InvalidArgument.
  absl::StatusOr<std::vector<TokenId>> EncodeText(std::string_view text) const;

  // Text of mixed origin. `trusted` has a flag for each byte, or is empty if none is trusted.
  // `offsets` gets the byte at which each token starts. They are exact just after a control token,
  // and may drift from there by what the normalizer changes.
  absl::StatusOr<std::vector<TokenId>> Encode(std::string_view text,
                                              const std::vector<bool>& trusted, TextPlace place,
                                              std::vector<size_t>* offsets = nullptr) const;

  // What a token prints, which may be part of a character. Empty for special and unknown ids.
  std::string_view TokenBytes(TokenId id) const;

  // The spellings of the tokens that print nothing.
  const std::map<TokenId, std::string>& special_tokens() const { return special_tokens_; }

  // Whether decoding drops the space in front of the first word.
  bool strips_leading_space() const { return strips_leading_space_; }

  // The highest id plus one. A model's embedding table may be larger.
  int vocabulary_size() const { return token_bytes_.size(); }
  size_t longest_token_bytes() const { return longest_token_bytes_; }

  // Set only if the post-processor puts a token in front of a sequence.
  std::optional<TokenId> bos() const { return bos_; }
  std::optional<TokenId> eos() const { return eos_; }

 private:
  Tokenizer() = default;

  // In tokenizer_loading.cc.
  absl::Status Parse(const nlohmann::json& file, const std::string& eos_spelling);
  absl::Status ParseDecoder(const nlohmann::json& stage);
  absl::Status ParsePostProcessor(const nlohmann::json& stage);
  absl::Status SetTokenBytes(const nlohmann::json& id, std::string bytes);

  // Encodes text[begin, end), which holds none of `raw_tokens_`.
  absl::Status EncodeBetweenRawTokens(std::string_view text, const std::vector<bool>& trusted,
                                      size_t begin, size_t end, TextPlace place,
                                      std::vector<TokenId>& out) const;

  AddedTokenMatcher raw_tokens_;  // Matched before the normalizer runs.
  Normalizer normalizer_;
  AddedTokenMatcher normalized_tokens_;
  PreTokenizer pre_tokenizer_;
  Bpe bpe_;

  std::vector<std::string> token_bytes_;
  std::map<TokenId, std::string> special_tokens_;
  size_t longest_token_bytes_ = 0;
  bool strips_leading_space_ = false;
  std::optional<TokenId> bos_;
  std::optional<TokenId> eos_;
};

}  // namespace memshift
