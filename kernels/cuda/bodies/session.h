// kernels/session_ops.h says what each of these computes.
#pragma once

#include "kernels/chunk_layout.h"
#include "kernels/cuda/bodies/body.h"
#include "kernels/session_ops.h"

namespace memshift::gpu {

struct MeanQueries : MeanQueriesOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {1, shape.query_width() / kPack}; }
  MEMSHIFT_HOST_DEVICE void operator()(int /*row*/, int column) const {
    Floats sum{};
    for (int64_t row = 0; row < rows; ++row) {
      AddScaled(Load(qkv + row * shape.qkv_width() + column * kPack), 1.0F / rows, sum);
    }
    Store(sum, mean + column * kPack);
  }
};

struct SumKeys : SumKeysOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {entries, shape.head_dim / kPack}; }
  MEMSHIFT_HOST_DEVICE void operator()(int entry, int column) const {
    float* out = sums + int64_t{entry} * shape.head_dim + column * kPack;
    const Bf16* in = keys + int64_t{slots[entry]} * shape.kv_width() + column * kPack;
    Floats sum = Load(out);
    for (int head = 0; head < shape.kv_heads; ++head) {
      AddScaled(Load(in + head * shape.head_dim), 1, sum);
    }
    Store(sum, out);
  }
};

struct SaveRows : SaveRowsOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {tokens * kSides, shape.kv_width() / (2 * kPack)};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const int token = row / kSides;
    const int side = row % kSides;
    const int dim = shape.head_dim;
    const PairIndex index(column, dim);
    HeadPair pair = HeadPair::At(
        pool.Side(side) + int64_t{slots[token]} * shape.kv_width() + index.head * dim + index.first,
        dim);
    if (side == kKey) {
      HeadPair turn = HeadPair::At(rope + int64_t{positions[token]} * dim + index.first, dim);
      for (int i = 0; i < kPack; ++i) {
        const float scale =
            1 / (turn.low.at[i] * turn.low.at[i] + turn.high.at[i] * turn.high.at[i]);
        turn.low.at[i] *= scale;
        turn.high.at[i] *= -scale;
      }
      pair.Rotate(turn);
    }
    const ChunkBlock block =
        ChunkBlock::At(chunk, Codec::kBf16, tokens, dim, layer * shape.kv_heads + index.head, side);
    pair.StoreAt(block.PlainRow(token) + index.first, dim);
  }
};

}  // namespace memshift::gpu
