#pragma once

#include <cstdint>
#include <random>
#include <span>

#include "core/text/token.h"

namespace memshift {

struct SamplingOptions {
  double temperature = 1;  // 0 always takes the likeliest token.
  double top_p = 1;
  uint64_t seed = 0;
};

// Draws the tokens of one answer.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options) : options_(options), random_(options.seed) {}

  TokenId Next(std::span<const float> logits);

 private:
  const SamplingOptions options_;
  std::mt19937_64 random_;
};

TokenId Likeliest(std::span<const float> logits);

// KL(p || q) in nats, between the softmaxes of two rows of logits.
double KlDivergence(std::span<const float> p, std::span<const float> q);

}  // namespace memshift
