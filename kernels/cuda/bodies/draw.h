// DrawOp is these three in turn. The token whose logit is largest after Gumbel noise has been added
// is a draw from the softmax, so no sum has to come first.
#pragma once

#include <cmath>

#include "kernels/cuda/bodies/body.h"
#include "kernels/draw_ops.h"

namespace memshift::gpu {

// From SplitMix64's output for that token. Its large values come from uniform ones near zero, where
// a float is finest.
MEMSHIFT_HOST_DEVICE float GumbelNoise(uint64_t seed, int token) {
  uint64_t bits = seed + 0x9e3779b97f4a7c15 * token;
  bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
  const float uniform = (static_cast<uint32_t>(bits >> 32) + 0.5F) * 0x1p-32F;
  return -logf(-log1pf(-uniform));
}

MEMSHIFT_HOST_DEVICE void KeepBetter(const DrawOp::Candidate& other, DrawOp::Candidate& best) {
  best.largest_logit = fmaxf(best.largest_logit, other.largest_logit);
  if (other.score > best.score || (other.score == best.score && other.token < best.token)) {
    best.token = other.token;
    best.score = other.score;
  }
}

struct DrawInColumns : DrawOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {logits.rows, kColumns}; }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const DrawRow rule = rows[row];
    const float* own = logits.data + int64_t{row} * logits.columns;
    Candidate best{0, -INFINITY, -INFINITY};
    for (int token = column; token < logits.columns; token += kColumns) {
      const float noise = rule.temperature > 0 ? GumbelNoise(rule.seed, token) : 0;
      KeepBetter({token, own[token] + rule.temperature * noise, own[token]}, best);
    }
    scratch[row * kColumns + column] = best;
  }
};

struct DrawInRows : DrawOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {logits.rows, 1}; }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int /*column*/) const {
    Candidate best = scratch[row * kColumns];
    for (int column = 1; column < kColumns; ++column)
      KeepBetter(scratch[row * kColumns + column], best);
    out[row].token = best.token;
    out[row].largest_logit = best.largest_logit;
  }
};

// A row for each of a draw's three sums.
struct WeighDraws : DrawOp {
  enum Sum { kLikelier, kLikelierWeight, kTotalWeight, kSums };

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {logits.rows * kSums, kColumns}; }
  MEMSHIFT_HOST_DEVICE float Logit(int row, int token) const {
    return logits.data[int64_t{row} * logits.columns + token];
  }
  MEMSHIFT_HOST_DEVICE float Weight(int row, float logit) const {
    const float temperature = rows[row].temperature;
    return expf((logit - out[row].largest_logit) / (temperature > 0 ? temperature : 1));
  }
  MEMSHIFT_HOST_DEVICE float Add(int index, int column) const {
    const int row = index / kSums;
    const float drawn = Logit(row, out[row].token);
    float sum = 0;
    for (int token = column; token < logits.columns; token += kColumns) {
      const float logit = Logit(row, token);
      if (index % kSums == kTotalWeight) {
        const float weight = Weight(row, logit);
        sum += weight < rows[row].least_weight ? 0 : weight;
      } else if (logit > drawn) {
        sum += index % kSums == kLikelier ? 1 : Weight(row, logit);
      }
    }
    return sum;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int index, int column, float sum) const {
    if (column != 0) return;
    Drawn& drawn = out[index / kSums];
    if (index % kSums == kLikelier) drawn.likelier = sum;
    if (index % kSums == kLikelierWeight) drawn.likelier_weight = sum;
    if (index % kSums != kTotalWeight) return;
    drawn.total_weight = sum;
    drawn.weight = Weight(index / kSums, Logit(index / kSums, drawn.token));
  }
};

}  // namespace memshift::gpu
