#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "kernels/chunk_layout.h"
#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {
namespace {

// Calls body(chunk index, chunk, side) in parallel.
template <typename Body>
void ForEachSide(const ChunkBatch& batch, const Body& body) {
#pragma omp parallel for schedule(dynamic)
  for (int item = 0; item < batch.chunk_count * kSides; ++item) {
    body(item / kSides, batch.chunks[item / kSides], item % kSides);
  }
}

Bf16* StoredRow(const ChunkBatch& batch, const ChunkUse& chunk, int head, int side, int token) {
  return reinterpret_cast<Bf16*>(ChunkBlock(batch, chunk, head, side)) +
         token * batch.shape.head_dim;
}

// Adds a computed token's (fresh - stored) to `sum`, and returns its squared length.
float AddResidual(const ChunkBatch& batch, const Bf16* qkv, const ChunkUse& chunk, int side,
                  int token, float* sum) {
  const HeadShape& shape = batch.shape;
  float square = 0;
  for (int head = 0; head < shape.kv_heads; ++head) {
    square += Math().add_residual(
        qkv + shape.KvOffset(batch.rows[chunk.first_token + token], side, head),
        StoredRow(batch, chunk, head, side, token), shape.head_dim, sum + head * shape.head_dim);
  }
  return square;
}

}  // namespace

void Compute(const EncodeChunksOp& op) {
  const HeadShape& shape = op.batch.shape;
  ForEachSide(op.batch, [&](int, const ChunkUse& chunk, int side) {
    for (int head = 0; head < shape.kv_heads; ++head) {
      for (int token = 0; token < chunk.tokens; ++token) {
        std::memcpy(StoredRow(op.batch, chunk, head, side, token),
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
    const int samples = chunk.samples[side];
    for (int i = 0; i < samples; ++i) {
      AddResidual(op.batch, op.qkv, chunk, side, op.samples[chunk.first_sample[side] + i], offset);
    }
    for (int i = 0; i < width; ++i) offset[i] /= std::max(samples, 1);
  });
}

void Compute(const LoadChunksOp& op) {
  const HeadShape& shape = op.batch.shape;
  const int dim = shape.head_dim;
  const auto shift_rotate = Math().shift_rotate;
  ForEachSide(op.batch, [&](int index, const ChunkUse& chunk, int side) {
    if (op.batch.layer < chunk.first_layer) return;
    const float* offset = op.offsets + (index * kSides + side) * shape.kv_width();
    for (int token = 0; token < chunk.tokens; ++token) {
      const int entry = chunk.first_token + token;
      if (op.batch.rows[entry] >= 0) continue;
      const float* rope = side == kKey ? op.rope + int64_t{op.positions[entry]} * dim : nullptr;
      Bf16* out = op.pool.sides[side] + int64_t{op.slots[entry]} * shape.kv_width();
      for (int head = 0; head < shape.kv_heads; ++head) {
        shift_rotate(StoredRow(op.batch, chunk, head, side, token), offset + head * dim,
                     op.weights[entry * kSides + side], rope, dim, out + head * dim);
      }
    }
  });
}

void Compute(const DivergenceOp& op) {
  ForEachSide(op.batch, [&](int, const ChunkUse& chunk, int side) {
    std::vector<float> unused_sum(op.batch.shape.kv_width());
    for (int token = 0; token < chunk.tokens; ++token) {
      op.squares[side * op.batch.tokens + chunk.first_token + token] =
          AddResidual(op.batch, op.qkv, chunk, side, token, unused_sum.data());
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
