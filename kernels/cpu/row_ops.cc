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
  ForEachRow(op.hidden.rows, [&](int64_t row) {
    Math().widen(op.table.Row(op.tokens[row]), op.hidden.columns, op.hidden.Row(row));
  });
}

void Compute(const AddNormOp& op) {
  const int width = op.hidden.columns;
  ForEachRow(op.hidden.rows, [&](int64_t row) {
    if (op.delta.data != nullptr) Math().add(op.delta.Row(row), width, op.hidden.Row(row));
    Math().rms_norm(op.hidden.Row(row), op.weight, op.epsilon, width, op.out.Row(row));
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
  ForEachRow(op.out.rows, [&](int64_t row) {
    const Bf16* gate = op.gate_up.Row(row);
    Math().swiglu(gate, gate + op.out.columns, op.out.columns, op.out.Row(row));
  });
}

void Compute(const GatherOp& op) {
  ForEachRow(op.out.rows, [&](int64_t row) {
    std::memcpy(op.out.Row(row), op.in.Row(op.indices[row]), op.out.columns);
  });
}

}  // namespace memshift::cpu
