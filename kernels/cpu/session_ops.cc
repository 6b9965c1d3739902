#include <algorithm>
#include <cstring>
#include <vector>

#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {

void Compute(const MeanQueriesOp& op) {
  const int width = op.shape.query_width();
  std::fill_n(op.mean, width, 0.0F);
  for (int64_t row = 0; row < op.rows; ++row) {
    Math().add(op.qkv + row * op.shape.qkv_width(), width, op.mean);
  }
  for (int i = 0; i < width; ++i) op.mean[i] /= op.rows;
}

void Compute(const SumKeysOp& op) {
  const int dim = op.shape.head_dim;
#pragma omp parallel for
  for (int64_t entry = 0; entry < op.entries; ++entry) {
    float* sum = op.sums + entry * dim;
    const Bf16* keys = op.keys + int64_t{op.slots[entry]} * op.shape.kv_width();
    for (int head = 0; head < op.shape.kv_heads; ++head) Math().add(keys + head * dim, dim, sum);
  }
}

void Compute(const SaveRowsOp& op) {
  const int dim = op.shape.head_dim;
  const int half = dim / 2;
#pragma omp parallel
  {
    std::vector<float> inverse(dim);
#pragma omp for nowait
    for (int token = 0; token < op.tokens; ++token) {
      const float* rope = op.rope + int64_t{op.positions[token]} * dim;
      for (int i = 0; i < half; ++i) {
        const float scale = 1 / (rope[i] * rope[i] + rope[half + i] * rope[half + i]);
        inverse[i] = rope[i] * scale;
        inverse[half + i] = rope[half + i] * -scale;
      }
      for (int head = 0; head < op.shape.kv_heads; ++head) {
        const int64_t at = int64_t{op.slots[token]} * op.shape.kv_width() + head * dim;
        const auto row = [&](int side) {
          return ChunkBlock::At(op.chunk, Codec::kBf16, op.tokens, dim,
                                op.layer * op.shape.kv_heads + head, side)
              .PlainRow(token);
        };
        Math().rotate(op.pool.sides[kKey] + at, inverse.data(), dim, row(kKey));
        std::memcpy(row(kValue), op.pool.sides[kValue] + at, dim * sizeof(Bf16));
      }
    }
  }
}

}  // namespace memshift::cpu
