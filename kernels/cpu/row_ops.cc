#include "kernels/cpu/row_ops.h"

#include <cstring>
#include <vector>

#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {
namespace {

// Waking the other threads costs more than a few rows do.
template <typename Body>
void ForEachRow(int rows, const Body& body) {
#pragma omp parallel for if (rows > 8)
  for (int64_t row = 0; row < rows; ++row) body(row);
}

}  // namespace

void Compute(const EmbedOp& op) {
  ForEachRow(op.rows, [&](int64_t row) {
    Math().widen(op.table + int64_t{op.tokens[row]} * op.width, op.width,
                 op.hidden + row * op.width);
  });
}

void Compute(const AddNormOp& op) {
  ForEachRow(op.rows, [&](int64_t row) {
    float* hidden = op.hidden + row * op.width;
    if (op.delta != nullptr) Math().add(op.delta + row * op.width, op.width, hidden);
    Math().rms_norm(hidden, op.weight, op.epsilon, op.width, op.out + row * op.width);
  });
}

void Compute(const NormalizeHeadsOp& op) {
  const HeadShape& shape = op.shape;
  ForEachRow(op.rows, [&](int64_t row) {
    std::vector<float> wide(shape.head_dim);
    for (int head = 0; head < shape.query_heads + shape.kv_heads; ++head) {
      Bf16* data = op.qkv + row * shape.qkv_width() + head * shape.head_dim;
      Math().widen(data, shape.head_dim, wide.data());
      Math().rms_norm(wide.data(), head < shape.query_heads ? op.query_weight : op.key_weight,
                      op.epsilon, shape.head_dim, data);
    }
  });
}

void Compute(const RotateAndStoreOp& op) {
  const HeadShape& shape = op.shape;
  const int dim = shape.head_dim;
  const auto rotate = Math().rotate;
  ForEachRow(op.rows, [&](int64_t row) {
    const float* rope = op.rope + int64_t{op.positions[row]} * dim;
    const int64_t pool_offset = int64_t{op.slots[row]} * shape.kv_width();
    for (int head = 0; head < shape.query_heads; ++head) {
      Bf16* query = op.qkv + row * shape.qkv_width() + head * dim;
      rotate(query, rope, dim, query);
    }
    for (int head = 0; head < shape.kv_heads; ++head) {
      rotate(op.qkv + shape.KvOffset(row, kKey, head), rope, dim,
             op.pool.sides[kKey] + pool_offset + head * dim);
    }
    std::memcpy(op.pool.sides[kValue] + pool_offset, op.qkv + shape.KvOffset(row, kValue, 0),
                shape.kv_width() * sizeof(Bf16));
  });
}

void Compute(const SwiGluOp& op) {
  ForEachRow(op.rows, [&](int64_t row) {
    const Bf16* gate = op.gate_up + row * 2 * op.width;
    Math().swiglu(gate, gate + op.width, op.width, op.out + row * op.width);
  });
}

void Compute(const GatherOp& op) {
  ForEachRow(op.rows, [&](int64_t row) {
    std::memcpy(static_cast<std::byte*>(op.out) + row * op.row_bytes,
                static_cast<const std::byte*>(op.in) + int64_t{op.indices[row]} * op.row_bytes,
                op.row_bytes);
  });
}

}  // namespace memshift::cpu
