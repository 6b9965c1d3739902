#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "core/text/tokenizer/token.h"

namespace memshift {

struct SamplingOptions {
  double temperature = 1;  // 0 always takes the likeliest token.
  double top_p = 1;
  uint64_t seed = 0;
  // Taken off the logit of a token that the answer has: for each time, and once.
  double frequency_penalty = 0;
  double presence_penalty = 0;
  std::map<TokenId, double> logit_bias;  // of tokens within the vocabulary
  int top_k = 0;                         // 0 keeps all.
  double min_p = 0;                      // of the likeliest token's probability
  // Divides the positive logit, and multiplies the negative one, of a token that has been seen.
  double repetition_penalty = 1;
};

// Draws the tokens of one answer.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options, std::span<const TokenId> prompt = {});

  // Only a token that `allowed` holds for is drawn, if there is any. `on_refused` hears of a first
  // draw that it does not hold for.
  TokenId Next(std::span<const float> logits, const std::function<bool(TokenId)>& allowed = {},
               const std::function<void(TokenId)>& on_refused = {});
  // Forgets the answer's tokens but for these, its first.
  void Rewind(std::span<const TokenId> kept);

 private:
  void Adjust(std::span<float> logits) const;
  TokenId Draw(std::span<const float> logits);

  const SamplingOptions options_;
  std::set<TokenId> prompt_;      // if there is a repetition penalty
  std::map<TokenId, int> drawn_;  // how often
  std::mt19937_64 random_;
};

TokenId Likeliest(std::span<const float> logits);

struct Logprob {
  TokenId token = 0;
  double value = 0;
};

// What takes a logit to its log-probability, when subtracted.
double LogNormalizer(std::span<const float> logits);
// The likeliest first.
std::vector<Logprob> TopLogprobs(std::span<const float> logits, int count);

struct TokenLogprobs {
  Logprob drawn;
  std::vector<Logprob> top;
};

inline TokenLogprobs LogprobsOf(TokenId token, std::span<const float> logits, int top) {
  return {{token, logits[token] - LogNormalizer(logits)}, TopLogprobs(logits, top)};
}

// KL(p || q) in nats, between the softmaxes of two rows of logits.
double KlDivergence(std::span<const float> p, std::span<const float> q);

}  // namespace memshift
