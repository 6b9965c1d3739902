#include "kernels/cpu/row_ops.h"

#include <algorithm>
#include <cstring>
#include <numeric>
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
    float* out = op.hidden.Row(row);
    for (int i = 0; i < op.hidden.columns; i += 8) op.table.Decode(0, op.tokens[row], i, out + i);
    for (int i = 0; i < op.hidden.columns; ++i) out[i] *= op.scale;
  });
}

void Compute(const AddNormOp& op) {
  const int width = op.hidden.columns;
  ForEachRow(op.hidden.rows, [&](int64_t row) {
    float* hidden = op.hidden.Row(row);
    if (op.delta.data != nullptr)
      Math().add_scaled(op.delta.Row(row), op.delta_scale, width, hidden);
    if (op.weight == nullptr) return Math().narrow(hidden, width, op.out.Row(row));
    Math().rms_norm(hidden, op.weight, op.epsilon, width, op.out.Row(row));
  });
}

void Compute(const NormalizeOp& op) {
  ForEachRow(op.rows.rows, [&](int64_t row) {
    std::vector<float> wide(op.count);
    Bf16* data = op.rows.Row(row) + op.first;
    Math().widen(data, op.count, wide.data());
    Math().rms_norm(wide.data(), op.weight, op.epsilon, op.count, data);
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
    std::vector<float> scaled(rope, rope + dim);
    for (float& value : scaled) value *= op.query_scale;
    for (int head = 0; head < shape.query_heads; ++head) {
      Bf16* query = op.qkv + row * shape.qkv_width() + head * dim;
      rotate(query, scaled.data(), dim, query);
    }
    for (int head = 0; head < shape.kv_heads; ++head) {
      rotate(op.qkv + shape.KvOffset(row, kKey, head), rope, dim,
             op.pool.sides[kKey] + pool_offset + head * dim);
    }
    std::memcpy(op.pool.sides[kValue] + pool_offset, op.qkv + shape.KvOffset(row, kValue, 0),
                shape.kv_width() * sizeof(Bf16));
  });
}

void Compute(const ActivateOp& op) {
  ForEachRow(op.out.rows, [&](int64_t row) {
    const Bf16* gate = op.gate_up.Row(row);
    Math().activate(op.activation, gate, gate + op.out.columns, op.out.columns, op.out.Row(row));
  });
}

void Compute(const RouteOp& op) {
  const Routes& routes = op.routes;
  ForEachRow(op.logits.rows, [&](int64_t row) { op.Choose(row); });
  const int pairs = op.logits.rows * routes.chosen;
  std::vector<int32_t> next(routes.experts + 1);
  for (int pair = 0; pair < pairs; ++pair) ++next[routes.choices[pair] + 1];
  std::partial_sum(next.begin(), next.end(), next.begin());
  std::ranges::copy(next, routes.starts);
  for (int pair = 0; pair < pairs; ++pair) {
    routes.places[pair] = next[routes.choices[pair]]++;
    routes.pairs[routes.places[pair]] = pair;
  }
}

void Compute(const CombineOp& op) {
  const Routes& routes = op.routes;
  ForEachRow(op.out.rows, [&](int64_t row) {
    std::vector<float> sum(op.out.columns);
    for (int pair = row * routes.chosen; pair < (row + 1) * routes.chosen; ++pair)
      Math().add_scaled(op.in.Row(routes.places[pair]), routes.weights[pair], sum.size(),
                        sum.data());
    if (op.shared.data != nullptr)
      Math().add_scaled(op.shared.Row(row), op.SharedWeight(row), sum.size(), sum.data());
    Math().narrow(sum.data(), sum.size(), op.out.Row(row));
  });
}

void Compute(const GatherOp& op) {
  ForEachRow(op.out.rows, [&](int64_t row) {
    std::memcpy(op.out.Row(row), op.in.Row(op.indices[row]), op.out.columns);
  });
}

}  // namespace memshift::cpu
