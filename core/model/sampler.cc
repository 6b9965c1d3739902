#include "core/model/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>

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

bool DrawRule::Admits(const Drawn& drawn) const {
  // The nucleus is a share of what `top_k` leaves, of which only this much is known.
  const float left = top_k > 0 ? drawn.likelier_weight + drawn.weight : drawn.total_weight;
  return std::isfinite(drawn.total_weight) && drawn.weight >= row.least_weight &&
         (top_k == 0 || drawn.likelier < top_k) &&
         (top_p >= 1 || drawn.likelier == 0 || drawn.likelier_weight < top_p * left);
}

Sampler::Sampler(const SamplingOptions& options, std::span<const TokenId> prompt)
    : options_(options), random_(options.seed) {
  if (options.repetition_penalty != 1) prompt_.insert(prompt.begin(), prompt.end());
}

TokenId Sampler::Next(std::span<const float> logits, const std::function<bool(TokenId)>& allowed,
                      const std::function<void(TokenId)>& on_refused) {
  std::vector<float> adjusted(logits.begin(), logits.end());
  Adjust(adjusted);
  TokenId token = Draw(adjusted);
  // Asking about every token is slow, and the first draw is mostly allowed.
  if (allowed && !allowed(token)) {
    if (on_refused) on_refused(token);
    for (token = 0; token < adjusted.size(); ++token) {
      if (!allowed(token)) adjusted[token] = -INFINITY;
    }
    token = std::ranges::max(adjusted) == -INFINITY ? 0 : Draw(adjusted);
  }
  ++drawn_[token];
  return token;
}

std::optional<DrawRule> Sampler::Delegate() {
  if (!options_.logit_bias.empty() || options_.repetition_penalty != 1 ||
      options_.frequency_penalty != 0 || options_.presence_penalty != 0)
    return std::nullopt;
  return DrawRule{
      {random_(), static_cast<float>(options_.temperature), static_cast<float>(options_.min_p)},
      std::max(options_.top_k, 0),
      options_.top_p};
}

TokenId Sampler::Settle(TokenId drawn, std::span<const float> logits) {
  return logits.empty() ? drawn : Draw(logits, drawn);
}

void Sampler::Rewind(std::span<const TokenId> kept) {
  drawn_.clear();
  for (const TokenId token : kept) ++drawn_[token];
}

// Here and in Draw, the steps are in vLLM's order.
void Sampler::Adjust(std::span<float> logits) const {
  for (const auto& [token, bias] : options_.logit_bias) logits[token] += bias;
  const auto discourage = [penalty = options_.repetition_penalty](float& logit) {
    logit = logit > 0 ? logit / penalty : logit * penalty;
  };
  for (const TokenId token : prompt_) {
    if (token >= 0 && token < logits.size()) discourage(logits[token]);
  }
  for (const auto& [token, count] : drawn_) {
    if (!prompt_.contains(token)) discourage(logits[token]);
    logits[token] -= count * options_.frequency_penalty + options_.presence_penalty;
  }
}

TokenId Sampler::Draw(std::span<const float> logits, std::optional<TokenId> proposed) {
  const auto best = std::ranges::max_element(logits);
  if (options_.temperature == 0) return best - logits.begin();
  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&](float logit) {
    return std::exp((logit - *best) / options_.temperature);
  });
  double least = options_.min_p;
  if (options_.top_k > 0 && options_.top_k < weights.size()) {
    std::vector<double> top(options_.top_k);
    std::ranges::partial_sort_copy(weights, top, std::greater());
    least = std::max(least, top.back());
  }
  std::ranges::replace_if(weights, [&](double weight) { return weight < least; }, 0);
  if (options_.top_p < 1) KeepNucleus(options_.top_p, weights);
  if (proposed && weights[*proposed] > 0) return *proposed;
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
