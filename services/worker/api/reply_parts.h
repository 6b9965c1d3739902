// What the protocols' replies have in common.
#pragma once

#include "services/worker/api/protocol.h"

namespace memshift {

// A reply's `memshift` object.
OrderedJson ReuseReport(const AnswerReport& report);

// Over all of a request's answers. A prompt with several choices counts once.
struct TokenCounts {
  explicit TokenCounts(const Protocol::Answers& answers);

  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t completion = 0;
  int64_t reasoning = 0;
};

// As Chat Completions and Completions have it.
OrderedJson CompletionUsage(const Protocol::Answers& answers);

// A list of tokens, each with its likeliest rivals, as Chat Completions and Responses have it.
OrderedJson LogprobList(const Tokenizer& tokenizer, std::span<const TokenLogprobs> tokens);

// All the text of the blocks of one kind.
std::string TextOf(std::span<const AnswerBlock> blocks, AnswerBlock::Kind kind);

inline constexpr double kLeastLogprob = -9999;  // as OpenAI's

}  // namespace memshift
