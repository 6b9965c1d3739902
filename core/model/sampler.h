#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "core/text/token.h"

namespace memshift {

struct SamplingOptions {
  double temperature = 1;  // 0 always takes the likeliest token.
  double top_p = 1;
  uint64_t seed = 0;
  // Taken off the logit of a token that the answer has: for each time, and once.
  double frequency_penalty = 0;
  double presence_penalty = 0;
  std::map<TokenId, double> logit_bias;  // of tokens within the vocabulary
};

// Draws the tokens of one answer.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options)
      : options_(options), offsets_(options.logit_bias), random_(options.seed) {}

  // `allowed`, if set, holds for some token, and only such a one is drawn.
  TokenId Next(std::span<const float> logits, const std::function<bool(TokenId)>& allowed = {});
  // Forgets the answer's tokens but for these, its first.
  void Rewind(std::span<const TokenId> kept);

 private:
  void Penalize(TokenId token);
  TokenId Draw(std::span<const float> logits);

  const SamplingOptions options_;
  std::map<TokenId, double> offsets_;
  std::set<TokenId> drawn_;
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

// KL(p || q) in nats, between the softmaxes of two rows of logits.
double KlDivergence(std::span<const float> p, std::span<const float> q);

}  // namespace memshift
