#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <random>
#include <set>
#include <span>
#include <vector>

#include "core/text/tokenizer/token.h"
#include "kernels/draw_ops.h"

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

// A draw that a device makes, from the whole vocabulary. A token that the options rule out is drawn
// again on the host, from those that they leave, which in all gives each its right chance.
struct DrawRule {
  // Whether the options surely leave the token. If not, only the logits can tell.
  bool Admits(const Drawn& drawn) const;

  DrawRow row;
  int top_k = 0;
  double top_p = 1;
  bool keeps_logits = false;
};

// Draws the tokens of one answer.
class Sampler {
 public:
  explicit Sampler(const SamplingOptions& options, std::span<const TokenId> prompt = {});

  // Only a token that `allowed` holds for is drawn, if there is any. `on_refused` hears of a first
  // draw that it does not hold for.
  TokenId Next(std::span<const float> logits, const std::function<bool(TokenId)>& allowed = {},
               const std::function<void(TokenId)>& on_refused = {});
  // For the next token. Nothing if the options change the logits, which only the host does.
  std::optional<DrawRule> Delegate();
  // The token of that rule's draw, or another if the options rule it out.
  TokenId Settle(TokenId drawn, std::span<const float> logits);
  // Forgets the answer's tokens but for these, its first.
  void Rewind(std::span<const TokenId> kept);

 private:
  void Adjust(std::span<float> logits) const;
  TokenId Draw(std::span<const float> logits, std::optional<TokenId> proposed = {});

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
