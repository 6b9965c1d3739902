// The operations of kernel ridge regression from probes' residuals to the other tokens'.
//
// With k(a, b) the kernel between two tokens of a group, and S the group's samples,
//   coefficients[j] = k(j, S) * inverse(k(S, S) + ridge * I)
//   residual[j]     ~ coefficients[j] * residuals[S]
// LoadChunksOp applies the second line. The coefficients need stored KV only, so one set can serve
// every layer.
#pragma once

#include <cmath>

#include "kernels/ops.h"

namespace memshift {

// features[j] = stored[j] - the mean over j's group, at the group's feature layer.
// spreads[group][side] = the sum of those features' squares.
struct CenterOp {
  ChunkBatch batch;
  FitBatch fit;
  float* features;  // [tokens, 2, kv_heads * head_dim]
  float* spreads;   // [groups, 2]
};

// dots[j][i] = the sum over the sides of features[j] . features[sample i] / spread, for each sample
// of j's group. dots[j][kMostSamples] is the same of j with itself.
struct SimilarityOp {
  ChunkBatch batch;
  FitBatch fit;
  const float* features;
  const float* spreads;
  float* dots;  // [tokens, kDotColumns]
};

inline constexpr int kDotColumns = kMostSamples + 1;

// Fills fit.coefficients, and overwrites the dots.
struct SolveOp {
  ChunkBatch batch;
  FitBatch fit;
  const int32_t* positions;  // [tokens]
  float* dots;
  float* scratch;  // [2, groups, kMostSamples, kMostSamples]

  // Turns dots[token][sample] into the kernel's value.
  MEMSHIFT_HOST_DEVICE void ApplyKernel(const FitGroup& group, int token, int sample) const {
    const int other = fit.samples[group.first_sample + sample];
    float* row = dots + int64_t{token} * kDotColumns;
    const float lengths =
        sqrtf(row[kMostSamples] * dots[int64_t{other} * kDotColumns + kMostSamples]);
    const float c = row[sample] > 0 && lengths > 0 ? row[sample] / lengths : 0;
    const float distance = fabsf(static_cast<float>(positions[token] - positions[other]));
    const FitKernel& k = group.kernel;
    float value = k.alike;
    if (k.alike_nearby != 0) value += k.alike_nearby * expf(-distance / FitKernel::kNearby);
    value *= c * c;
    if (batch.owners[token] == batch.owners[other]) {
      value += k.note + k.note_alike * c + k.adjacent * expf(-distance / FitKernel::kAdjacent);
    }
    row[sample] = value;
  }

  // Of Gauss-Jordan elimination. A positive kernel never has one below its ridge, but cosines that
  // are cut at 0 are only nearly positive. The floor keeps the coefficients bounded.
  static MEMSHIFT_HOST_DEVICE float Pivot(const FitGroup& group, float diagonal) {
    return fmaxf(diagonal, group.kernel.ridge / 2);
  }
};

// fit.residuals[i] = fresh - stored of sample i.
struct SampleResidualsOp {
  ChunkBatch batch;
  FitBatch fit;
  const Bf16* qkv;
};

}  // namespace memshift
