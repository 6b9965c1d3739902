#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/cpu/chunk_rows.h"
#include "kernels/cpu/panel_math.h"
#include "kernels/cpu/row_ops.h"

namespace memshift::cpu {
namespace {

constexpr int kLoadTokens = 24;  // whose corrections are computed together

// Calls body(chunk index, chunk, side) in parallel.
template <typename Body>
void ForEachSide(const ChunkBatch& batch, const Body& body) {
#pragma omp parallel for schedule(dynamic)
  for (int item = 0; item < batch.chunk_count * kSides; ++item) {
    body(item / kSides, batch.chunks[item / kSides], item % kSides);
  }
}

// corrections = coefficients * residuals, for tokens of one group.
void Predict(const FitBatch& fit, const FitGroup& group, int width, int side, int first, int count,
             float* corrections) {
  const PanelMath& panels = Panels();
  const float zeros[2 * kMostLanes] = {};
  const Bf16* residuals = fit.residuals + (int64_t{group.first_sample} * kSides + side) * width;
  for (int column = 0; column < width; column += panels.width) {
    panels.multiply({.in = fit.coefficients + int64_t{first} * kMostSamples,
                     .weights = residuals + column,
                     .out = {.bias = zeros,
                             .wide = corrections + column,
                             .stride = width,
                             .columns = std::min(panels.width, width - column)},
                     .in_stride = kMostSamples,
                     .weight_stride = kSides * width,
                     .rows = count,
                     .depth = group.samples});
  }
}

void LoadToken(const LoadChunksOp& op, int entry, int side, const float* offset, float weight,
               float* scratch) {
  const int dim = op.batch.shape.head_dim;
  const int width = op.batch.shape.kv_width();
  const float* rope = side == kKey ? op.rope + int64_t{op.positions[entry]} * dim : nullptr;
  Bf16* out = op.pool.sides[side] + int64_t{op.slots[entry]} * width;
  ReadStored(op.batch, entry, side, scratch);
  const auto shift_rotate = Math().shift_rotate;
  for (int i = 0; i < width; i += dim)
    shift_rotate(scratch + i, offset + i, weight, rope, dim, out + i);
}

}  // namespace

void Compute(const EncodeChunksOp& op) {
  const HeadShape& shape = op.batch.shape;
  ForEachSide(op.batch, [&](int, const ChunkUse& chunk, int side) {
    for (int head = 0; head < shape.kv_heads; ++head) {
      const ChunkBlock block = ChunkBlock::Of(op.batch, chunk, head, side);
      for (int token = 0; token < chunk.tokens; ++token) {
        std::memcpy(block.PlainRow(token),
                    op.qkv + shape.KvOffset(op.batch.rows[chunk.first_token + token], side, head),
                    shape.head_dim * sizeof(Bf16));
      }
    }
  });
}

void Compute(const MeanResidualsOp& op) {
  const int width = op.batch.shape.kv_width();
  ForEachSide(op.batch, [&](int index, const ChunkUse& chunk, int side) {
    float* offset = op.offsets + (index * kSides + side) * width;
    std::fill_n(offset, width, 0.0F);
    std::vector<float> residual(width);
    const int samples = chunk.samples[side];
    const float share = 1.0F / std::max(samples, 1);
    for (int sample = 0; sample < samples; ++sample) {
      const int token = op.samples[chunk.first_sample[side] + sample];
      ReadResidual(op.batch, op.qkv, chunk.first_token + token, side, residual.data());
      for (int i = 0; i < width; ++i) offset[i] += share * residual[i];
    }
  });
}

void Compute(const LoadChunksOp& op) {
  const int width = op.batch.shape.kv_width();
#pragma omp parallel
  {
    std::vector<float> stored(width);
    std::vector<float> corrections(op.fit.group_count > 0 ? kLoadTokens * width : 0);
#pragma omp for schedule(dynamic, 4) nowait
    for (int block = 0; block < op.batch.tokens; block += kLoadTokens) {
      const int end = std::min(block + kLoadTokens, op.batch.tokens);
      for (int side = 0; side < kSides; ++side) {
        int predicted_end = 0;
        for (int entry = block; entry < end; ++entry) {
          const int owner = op.batch.owners[entry];
          if (op.batch.rows[entry] >= 0 || op.batch.layer < op.batch.chunks[owner].first_layer) {
            continue;
          }
          const FitGroup* group = op.fit.GroupOf(entry);
          if (group == nullptr) {
            LoadToken(op, entry, side, op.offsets + (owner * kSides + side) * width,
                      op.weights[entry * kSides + side], stored.data());
            continue;
          }
          float* correction = &corrections[(entry - block) * width];
          if (entry >= predicted_end) {
            predicted_end = std::min(end, group->first_token + group->tokens);
            Predict(op.fit, *group, width, side, entry, predicted_end - entry, correction);
          }
          LoadToken(op, entry, side, correction, 1, stored.data());
        }
      }
    }
  }
}

void Compute(const DivergenceOp& op) {
  ForEachSide(op.batch, [&](int, const ChunkUse& chunk, int side) {
    std::vector<float> residual(op.batch.shape.kv_width());
    for (int entry = chunk.first_token; entry < chunk.first_token + chunk.tokens; ++entry) {
      op.squares[side * op.batch.tokens + entry] =
          ReadResidual(op.batch, op.qkv, entry, side, residual.data());
    }
  });
}

void Compute(const RankTokensOp& op) {
  ForEachSide(op.batch, [&](int, const ChunkUse& chunk, int side) {
    const int first = side * op.batch.tokens + chunk.first_token;
    std::vector<int> order(chunk.tokens);
    std::iota(order.begin(), order.end(), first);
    std::stable_sort(order.begin(), order.end(),
                     [&](int a, int b) { return op.scores[a] > op.scores[b]; });
    for (int rank = 0; rank < chunk.tokens; ++rank) op.ranks[order[rank]] = rank;
  });
}

}  // namespace memshift::cpu
