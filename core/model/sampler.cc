#include "core/model/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace memshift {
namespace {

// Zeroes all but the fewest likeliest weights that reach `share` of the total.
void KeepNucleus(double share, std::vector<double>& weights) {
  double wanted = share * std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<int> heap(weights.size());
  std::iota(heap.begin(), heap.end(), 0);
  const auto weight = [&](int token) { return weights[token]; };
  std::ranges::make_heap(heap, {}, weight);
  do {
    wanted -= weights[heap.front()];
    std::ranges::pop_heap(heap, {}, weight);
    heap.pop_back();
  } while (wanted > 0 && !heap.empty());
  for (const int token : heap) weights[token] = 0;
}

}  // namespace

TokenId Sampler::Next(std::span<const float> logits, const std::function<bool(TokenId)>& allowed) {
  std::vector<float> adjusted(logits.begin(), logits.end());
  for (const auto& [token, offset] : offsets_) adjusted[token] += offset;
  TokenId token = Draw(adjusted);
  // Asking about every token is slow, and the first draw is mostly allowed.
  if (allowed && !allowed(token)) {
    for (token = 0; token < adjusted.size(); ++token) {
      if (!allowed(token)) adjusted[token] = -INFINITY;
    }
    token = Draw(adjusted);
  }
  Penalize(token);
  return token;
}

void Sampler::Rewind(std::span<const TokenId> kept) {
  offsets_ = options_.logit_bias;
  drawn_.clear();
  for (const TokenId token : kept) Penalize(token);
}

void Sampler::Penalize(TokenId token) {
  offsets_[token] -=
      options_.frequency_penalty + (drawn_.insert(token).second ? options_.presence_penalty : 0);
}

TokenId Sampler::Draw(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  if (options_.temperature == 0) return best - logits.begin();
  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&](float logit) {
    return std::exp((logit - *best) / options_.temperature);
  });
  if (options_.top_p < 1) KeepNucleus(options_.top_p, weights);
  return std::discrete_distribution<TokenId>(weights.begin(), weights.end())(random_);
}

TokenId Likeliest(std::span<const float> logits) {
  return std::ranges::max_element(logits) - logits.begin();
}

double LogNormalizer(std::span<const float> logits) {
  const float most = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(logit - most);
  return most + std::log(total);
}

std::vector<Logprob> TopLogprobs(std::span<const float> logits, int count) {
  std::vector<TokenId> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  count = std::min<int>(count, tokens.size());
  std::ranges::partial_sort(tokens, tokens.begin() + count, [&](TokenId a, TokenId b) {
    return std::pair(logits[b], a) < std::pair(logits[a], b);
  });
  const double normalizer = LogNormalizer(logits);
  std::vector<Logprob> top(count);
  for (int i = 0; i < count; ++i) top[i] = {tokens[i], logits[tokens[i]] - normalizer};
  return top;
}

double KlDivergence(std::span<const float> p, std::span<const float> q) {
  const float p_most = std::ranges::max(p);
  const float q_most = std::ranges::max(q);
  double p_total = 0;
  double q_total = 0;
  double gap = 0;
  for (size_t i = 0; i < p.size(); ++i) {
    const double weight = std::exp(p[i] - p_most);
    p_total += weight;
    q_total += std::exp(q[i] - q_most);
    gap += weight * ((p[i] - p_most) - (q[i] - q_most));
  }
  return std::max(gap / p_total + std::log(q_total / p_total), 0.0);
}

}  // namespace memshift
