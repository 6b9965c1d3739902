#include "core/model/sampler.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace memshift {
namespace {

double LogSumExp(std::span<const float> logits) {
  const double most = std::ranges::max(logits);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - most);
  return most + std::log(sum);
}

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

TokenId Sampler::Next(std::span<const float> logits) {
  const auto best = std::ranges::max_element(logits);
  if (options_.temperature == 0) return best - logits.begin();
  std::vector<double> weights(logits.size());
  std::ranges::transform(logits, weights.begin(), [&](float logit) {
    return std::exp((logit - *best) / options_.temperature);
  });
  if (options_.top_p < 1) KeepNucleus(options_.top_p, weights);
  return std::discrete_distribution<TokenId>(weights.begin(), weights.end())(random_);
}

double KlDivergence(std::span<const float> p, std::span<const float> q) {
  const double p_total = LogSumExp(p);
  const double q_total = LogSumExp(q);
  double sum = 0;
  for (size_t i = 0; i < p.size(); ++i) {
    sum += std::exp(p[i] - p_total) * (p[i] - p_total - (q[i] - q_total));
  }
  return sum;
}

}  // namespace memshift
