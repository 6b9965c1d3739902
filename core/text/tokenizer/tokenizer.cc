#include "core/text/tokenizer/tokenizer.h"

#include <algorithm>
#include <utility>

#include "base/status.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

// Appends each added token in `text`, and calls encode(begin, end, place) for the text between.
template <typename EncodeGap>
absl::Status SplitAtTokens(const AddedTokenMatcher& matcher, std::string_view text,
                           const std::vector<bool>& trusted, TextPlace place,
                           std::vector<TokenId>& out, EncodeGap encode) {
  for (size_t at = 0; at < text.size(); place = TextPlace::kAfterToken) {
    const auto match = matcher.Find(text, trusted, at);
    const size_t end = match ? match->begin : text.size();
    if (end > at) RETURN_IF_ERROR(encode(at, end, place));
    if (!match) break;
    out.push_back(match->id);
    at = match->end;
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<TokenId>> Tokenizer::EncodeText(std::string_view text) const {
  return Encode(text, {}, TextPlace::kContinuation);
}

absl::StatusOr<std::vector<TokenId>> Tokenizer::Encode(std::string_view text,
                                                       const std::vector<bool>& trusted,
                                                       TextPlace place,
                                                       std::vector<size_t>* offsets) const {
  MEMSHIFT_CHECK(trusted.empty() || trusted.size() == text.size());
  if (!IsValidUtf8(text)) return InvalidArgument("the text is not valid UTF-8");
  std::vector<TokenId> out;
  std::vector<size_t> starts;
  size_t at = 0;  // the end of the last gap
  const auto encode_gap = [&](size_t begin, size_t end, TextPlace gap_place) {
    starts.resize(out.size(), std::exchange(at, end));
    RETURN_IF_ERROR(EncodeBetweenRawTokens(text, trusted, begin, end, gap_place, out));
    while (starts.size() < out.size()) {
      starts.push_back(std::min(begin, end - 1));
      begin += TokenBytes(out[starts.size() - 1]).size();
    }
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(SplitAtTokens(raw_tokens_, text, trusted, place, out, encode_gap));
  starts.resize(out.size(), at);
  if (offsets != nullptr) *offsets = std::move(starts);
  return out;
}

absl::Status Tokenizer::EncodeBetweenRawTokens(std::string_view text,
                                               const std::vector<bool>& trusted, size_t begin,
                                               size_t end, TextPlace place,
                                               std::vector<TokenId>& out) const {
  // Where a control token can still match, trusted and untrusted stretches are normalized apart,
  // so that each byte of the result has one origin.
  const bool track_trust = !trusted.empty() && normalized_tokens_.has_control_tokens();
  std::string normalized;
  std::vector<bool> normalized_trusted;
  for (size_t at = begin; at < end;) {
    size_t stop = track_trust ? at : end;
    while (stop < end && trusted[stop] == trusted[at]) ++stop;
    const bool continues = at > begin || place == TextPlace::kContinuation;
    normalized += normalizer_.Apply(text.substr(at, stop - at), continues);
    if (track_trust) normalized_trusted.resize(normalized.size(), trusted[at]);
    at = stop;
  }

  const auto encode_gap = [&](size_t from, size_t to, TextPlace gap_place) {
    return pre_tokenizer_.Split(std::string_view(normalized).substr(from, to - from), gap_place,
                                [&](std::string_view word) { bpe_.Encode(word, out); });
  };
  return SplitAtTokens(normalized_tokens_, normalized, normalized_trusted, place, out, encode_gap);
}

std::string_view Tokenizer::TokenBytes(TokenId id) const {
  if (id < 0 || id >= vocabulary_size()) return {};
  return token_bytes_[id];
}

}  // namespace memshift
