// The operations of kernel ridge regression. kernels/fit_ops.h says what each computes.
#pragma once

#include "kernels/cuda/bodies/chunks.h"
#include "kernels/fit_ops.h"

namespace memshift::gpu {

// CenterOp is ReadFeatures, SubtractMeans and then SumSpreads.
struct ReadFeatures : CenterOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return EveryPack(batch); }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const FitGroup* group = fit.GroupOf(row / kSides);
    if (group == nullptr) return;
    ChunkBatch source = batch;
    source.layer = group->FeatureLayer(batch.layer);
    Store(ChunkToken::Of(source, row).Stored(column * kPack),
          features + int64_t{row} * batch.shape.kv_width() + column * kPack);
  }
};

// A row is one channel of one group, and a column takes every kColumns-th token of it.
struct SubtractMeans : CenterOp {
  static constexpr int kColumns = 32;

  MEMSHIFT_HOST_DEVICE int channels() const { return kSides * batch.shape.kv_width(); }
  MEMSHIFT_HOST_DEVICE float& At(int row, int64_t token) const {
    return features[(fit.groups[row / channels()].first_token + token) * channels() +
                    row % channels()];
  }

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {fit.group_count * channels(), kColumns}; }
  MEMSHIFT_HOST_DEVICE float Add(int row, int column) const {
    const int tokens = fit.groups[row / channels()].tokens;
    float sum = 0;
    for (int token = column; token < tokens; token += kColumns) sum += At(row, token);
    return sum;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int row, int column, float sum) const {
    const int tokens = fit.groups[row / channels()].tokens;
    for (int token = column; token < tokens; token += kColumns) At(row, token) -= sum / tokens;
  }
};

struct SumSpreads : CenterOp {
  static constexpr int kColumns = 256;

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {fit.group_count * kSides, kColumns}; }
  MEMSHIFT_HOST_DEVICE float Add(int row, int column) const {
    const FitGroup& group = fit.groups[row / kSides];
    const int64_t width = batch.shape.kv_width();
    float sum = 0;
    for (int token = column; token < group.tokens; token += kColumns) {
      const float* own = features + ((group.first_token + token) * kSides + row % kSides) * width;
      sum += Dot(own, own, width);
    }
    return sum;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int row, int column, float sum) const {
    if (column == 0) spreads[row] = sum;
  }
};

struct Similarity : SimilarityOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {batch.tokens, kDotColumns}; }
  MEMSHIFT_HOST_DEVICE void operator()(int token, int sample) const {
    const FitGroup* group = fit.GroupOf(token);
    if (group == nullptr) return;
    const int64_t width = batch.shape.kv_width();
    float dot = 0;
    if (sample < group->samples || sample == kMostSamples) {
      const int other = sample == kMostSamples ? token : fit.samples[group->first_sample + sample];
      for (int side = 0; side < kSides; ++side) {
        const float spread = spreads[fit.token_groups[token] * kSides + side];
        if (!(spread > 0)) continue;
        dot += Dot(features + (token * kSides + side) * width,
                   features + (other * kSides + side) * width, width) /
               spread;
      }
    }
    dots[int64_t{token} * kDotColumns + sample] = dot;
  }
};

// SolveOp is ApplyKernels, then Eliminate for each step from -1, then Coefficients.
struct ApplyKernels : SolveOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {batch.tokens, fit.most_samples}; }
  MEMSHIFT_HOST_DEVICE void operator()(int token, int sample) const {
    const FitGroup* group = fit.GroupOf(token);
    if (group != nullptr && sample < group->samples) ApplyKernel(*group, token, sample);
  }
};

// A group's matrix before an elimination step. Steps take turns between two copies.
MEMSHIFT_HOST_DEVICE float* MatrixBefore(const SolveOp& op, int group, int step) {
  return op.scratch +
         (int64_t{step % 2} * op.fit.group_count + group) * kMostSamples * kMostSamples;
}

// One step of a Gauss-Jordan inversion. Step -1 sets up the matrix.
struct Eliminate : SolveOp {
  int step;

  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {fit.group_count * fit.most_samples, fit.most_samples};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int j) const {
    const int index = row / fit.most_samples;
    const int i = row % fit.most_samples;
    const FitGroup& group = fit.groups[index];
    if (i >= group.samples || j >= group.samples || step >= group.samples) return;
    float& out = MatrixBefore(*this, index, step + 1)[i * kMostSamples + j];
    if (step < 0) {
      out = dots[int64_t{fit.samples[group.first_sample + i]} * kDotColumns + j] +
            (i == j ? group.kernel.ridge : 0);
      return;
    }
    const float* in = MatrixBefore(*this, index, step);
    const float* pivot_row = in + step * kMostSamples;
    const float scaled = (j == step ? 1 : pivot_row[j]) / Pivot(group, pivot_row[step]);
    const float* own_row = in + i * kMostSamples;
    out = i == step ? scaled : (j == step ? 0 : own_row[j]) - own_row[step] * scaled;
  }
};

struct Coefficients : SolveOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {batch.tokens, fit.most_samples}; }
  MEMSHIFT_HOST_DEVICE void operator()(int token, int sample) const {
    const FitGroup* group = fit.GroupOf(token);
    if (group == nullptr || sample >= group->samples) return;
    const float* inverse = MatrixBefore(*this, fit.token_groups[token], group->samples);
    float sum = 0;
    for (int i = 0; i < group->samples; ++i) {
      sum += dots[int64_t{token} * kDotColumns + i] * inverse[i * kMostSamples + sample];
    }
    fit.coefficients[int64_t{token} * kMostSamples + sample] = sum;
  }
};

struct SampleResiduals : SampleResidualsOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {fit.sample_count * kSides, batch.shape.kv_width() / kPack};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const ChunkToken token =
        ChunkToken::Of(batch, fit.samples[row / kSides] * kSides + row % kSides);
    Store(token.Residual(qkv, column * kPack),
          fit.residuals + int64_t{row} * batch.shape.kv_width() + column * kPack);
  }
};

}  // namespace memshift::gpu
