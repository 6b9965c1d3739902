#include <algorithm>
#include <vector>

#include "kernels/cpu/chunk_rows.h"
#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/sgemm.h"

namespace memshift::cpu {
namespace {

float SumSquares(const float* values, int count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += values[i] * values[i];
  return sum;
}

// In place, by Gauss-Jordan elimination.
void Invert(const FitGroup& group, float* matrix) {
  for (int step = 0; step < group.samples; ++step) {
    float* pivot_row = matrix + step * kMostSamples;
    const float inverse = 1 / SolveOp::Pivot(group, pivot_row[step]);
    pivot_row[step] = 1;
    for (int j = 0; j < group.samples; ++j) pivot_row[j] *= inverse;
    for (int i = 0; i < group.samples; ++i) {
      if (i == step) continue;
      float* row = matrix + i * kMostSamples;
      const float factor = std::exchange(row[step], 0.0F);
#pragma omp simd
      for (int j = 0; j < group.samples; ++j) row[j] -= factor * pivot_row[j];
    }
  }
}

}  // namespace

void Compute(const CenterOp& op) {
  const int width = op.batch.shape.kv_width();
#pragma omp parallel for schedule(dynamic)
  for (int item = 0; item < op.fit.group_count * kSides; ++item) {
    const FitGroup& group = op.fit.groups[item / kSides];
    const int side = item % kSides;
    ChunkBatch batch = op.batch;
    batch.layer = group.FeatureLayer(batch.layer);
    const auto features = [&](int token) {
      return op.features + (int64_t{group.first_token + token} * kSides + side) * width;
    };
    std::vector<float> sum(width);
    for (int token = 0; token < group.tokens; ++token) {
      float* row = features(token);
      ReadStored(batch, group.first_token + token, side, row);
      for (int i = 0; i < width; ++i) sum[i] += row[i];
    }
    const float share = 1.0F / group.tokens;
    op.spreads[item] = 0;
    for (int token = 0; token < group.tokens; ++token) {
      float* row = features(token);
      for (int i = 0; i < width; ++i) row[i] -= share * sum[i];
      op.spreads[item] += SumSquares(row, width);
    }
  }
}

void Compute(const SimilarityOp& op) {
  const int64_t width = op.batch.shape.kv_width();
  const int64_t stride = kSides * width;
  std::vector<float> samples(kMostSamples * stride);
  for (int index = 0; index < op.fit.group_count; ++index) {
    const FitGroup& group = op.fit.groups[index];
    for (int i = 0; i < group.samples; ++i) {
      std::copy_n(op.features + op.fit.samples[group.first_sample + i] * stride, stride,
                  &samples[i * stride]);
    }
    float* dots = op.dots + int64_t{group.first_token} * kDotColumns;
    std::fill_n(dots, int64_t{group.tokens} * kDotColumns, 0.0F);
    for (int side = 0; side < kSides; ++side) {
      const float spread = op.spreads[index * kSides + side];
      if (!(spread > 0)) continue;
      float* features = const_cast<float*>(op.features) + group.first_token * stride + side * width;
      MultiplyTransposed(group.tokens, group.samples, width, 1 / spread, {features, stride},
                         {&samples[side * width], stride}, 1, {dots, kDotColumns});
#pragma omp parallel for
      for (int64_t token = 0; token < group.tokens; ++token) {
        dots[token * kDotColumns + kMostSamples] +=
            SumSquares(features + token * stride, width) / spread;
      }
    }
  }
}

void Compute(const SolveOp& op) {
  const auto inverse = [&](int64_t index) {
    return op.scratch + index * kMostSamples * kMostSamples;
  };
#pragma omp parallel
  {
#pragma omp for
    for (int token = 0; token < op.batch.tokens; ++token) {
      const FitGroup* group = op.fit.GroupOf(token);
      for (int i = 0; group != nullptr && i < group->samples; ++i) op.ApplyKernel(*group, token, i);
    }
#pragma omp for schedule(dynamic)
    for (int index = 0; index < op.fit.group_count; ++index) {
      const FitGroup& group = op.fit.groups[index];
      for (int i = 0; i < group.samples; ++i) {
        float* row = inverse(index) + i * kMostSamples;
        std::copy_n(op.dots + int64_t{op.fit.samples[group.first_sample + i]} * kDotColumns,
                    group.samples, row);
        row[i] += group.kernel.ridge;
      }
      Invert(group, inverse(index));
    }
  }
  for (int index = 0; index < op.fit.group_count; ++index) {
    const FitGroup& group = op.fit.groups[index];
    const int64_t first = group.first_token;
    MultiplyTransposed(group.tokens, group.samples, group.samples, 1,
                       {op.dots + first * kDotColumns, kDotColumns}, {inverse(index), kMostSamples},
                       0, {op.fit.coefficients + first * kMostSamples, kMostSamples});
  }
}

void Compute(const SampleResidualsOp& op) {
  const int width = op.batch.shape.kv_width();
#pragma omp parallel
  {
    std::vector<float> residual(width);
#pragma omp for nowait
    for (int64_t item = 0; item < op.fit.sample_count * kSides; ++item) {
      ReadResidual(op.batch, op.qkv, op.fit.samples[item / kSides], item % kSides, residual.data());
      Math().narrow(residual.data(), width, op.fit.residuals + item * width);
    }
  }
}

}  // namespace memshift::cpu
