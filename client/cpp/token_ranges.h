// Rising lists of tokens, and the ranges that the API sends them as.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "memshift/v1/session.pb.h"

namespace memshift {

using TokenRanges = google::protobuf::RepeatedPtrField<v1::TokenRange>;

inline TokenRanges ToRanges(std::span<const int32_t> tokens) {
  TokenRanges ranges;
  for (size_t i = 0; i < tokens.size(); ++i) {
    if (i == 0 || tokens[i] != tokens[i - 1] + 1) ranges.Add()->set_first_token(tokens[i]);
    v1::TokenRange& last = *ranges.rbegin();
    last.set_tokens(last.tokens() + 1);
  }
  return ranges;
}

// Leaves out what is not among the first `tokens`, or does not rise.
inline std::vector<int32_t> FromRanges(const TokenRanges& ranges, int tokens) {
  std::vector<int32_t> list;
  for (const v1::TokenRange& range : ranges) {
    const int64_t end = std::min<int64_t>(tokens, int64_t{range.first_token()} + range.tokens());
    for (int32_t token = std::max(range.first_token(), list.empty() ? 0 : list.back() + 1);
         token < end; ++token) {
      list.push_back(token);
    }
  }
  return list;
}

}  // namespace memshift
