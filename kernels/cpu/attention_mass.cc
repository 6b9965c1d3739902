#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {
namespace {

constexpr int kMostRows = 32;  // whose scores are held at once

// For rows [first, end) of one sequence, and one KV head.
void AddMass(const AttentionMassOp& op, int first, int end, int kv_head) {
  const HeadShape& shape = op.shape;
  const int64_t dim = shape.head_dim;
  const int queries = (end - first) * shape.group();
  const int64_t keys = op.visible[end - 1];
  thread_local std::vector<float> memory;
  memory.resize(std::max<size_t>(memory.size(), (queries + keys) * dim + queries * keys));
  float* wide_queries = memory.data();
  float* wide_keys = wide_queries + queries * dim;
  float* scores = wide_keys + keys * dim;
  for (int64_t row = first; row < end; ++row) {
    Math().widen(op.qkv + row * shape.qkv_width() + kv_head * shape.group() * dim,
                 shape.group() * dim, wide_queries + (row - first) * shape.group() * dim);
  }
  const int32_t* slots = op.slots + op.first_slots[first];
#pragma omp parallel for
  for (int key = 0; key < keys; ++key) {
    Math().widen(op.keys + int64_t{slots[key]} * shape.kv_width() + kv_head * dim, dim,
                 wide_keys + key * dim);
  }
  MultiplyTransposed(queries, keys, dim, std::numbers::log2e / std::sqrt(dim), {wide_queries, dim},
                     {wide_keys, dim}, 0, {scores, keys});
  const auto visible = [&](int query) { return op.visible[first + query / shape.group()]; };
#pragma omp parallel for
  for (int query = 0; query < queries; ++query) {
    const int lowest = FirstVisible(visible(query), op.window);
    Math().softmax_row(scores + query * keys + lowest, visible(query) - lowest);
  }
  float* mass = op.mass + op.first_slots[first];
  for (int query = 0; query < queries; ++query) {
    const int count = visible(query);
    for (int key = FirstVisible(count, op.window); key < count; ++key)
      mass[key] += scores[query * keys + key];
  }
}

}  // namespace

void Compute(const AttentionMassOp& op) {
  if (op.restart) std::fill_n(op.mass, op.entries, 0.0F);
  for (int first = 0, end = 0; first < op.rows; first = end) {
    while (end < std::min(op.rows, first + kMostRows) &&
           op.first_slots[end] == op.first_slots[first])
      ++end;
    for (int head = 0; head < op.shape.kv_heads; ++head) AddMass(op, first, end, head);
  }
}

}  // namespace memshift::cpu
