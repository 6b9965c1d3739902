// AttentionMassOp is SumWeights and then AddMass. Each computes the scores anew, and none is kept.
#pragma once

#include <cmath>

#include "kernels/cuda/bodies/body.h"

namespace memshift::gpu {

// A "query" is one head of one row.
struct AttentionMass : AttentionMassOp {
  MEMSHIFT_HOST_DEVICE int queries() const { return rows * shape.query_heads; }

  MEMSHIFT_HOST_DEVICE float Score(int query, int key) const {
    const int row = query / shape.query_heads;
    const int head = query % shape.query_heads;
    const int64_t slot = slots[first_slots[row] + key];
    return Dot(qkv + int64_t{row} * shape.qkv_width() + head * shape.head_dim,
               keys + slot * shape.kv_width() + head / shape.group() * shape.head_dim,
               shape.head_dim) /
           sqrtf(static_cast<float>(shape.head_dim));
  }

  // A sum across threads cannot find the largest score. The larger of the first key's and the
  // query's own stands in for it, and a cap keeps the rest from overflowing.
  MEMSHIFT_HOST_DEVICE float Baseline(int query) const {
    const int count = visible[query / shape.query_heads];
    return fmaxf(Score(query, FirstVisible(count, window)), Score(query, count - 1));
  }
  MEMSHIFT_HOST_DEVICE float Weight(int query, int key, float baseline) const {
    return expf(fminf(Score(query, key) - baseline, 70.0F));
  }
};

struct SumWeights : AttentionMass {
  static constexpr int kColumns = 256;

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {queries(), kColumns}; }
  MEMSHIFT_HOST_DEVICE float Add(int query, int column) const {
    const int count = visible[query / shape.query_heads];
    if (column >= count) return 0;
    const float baseline = Baseline(query);
    float sum = 0;
    for (int key = FirstVisible(count, window) + column; key < count; key += kColumns)
      sum += Weight(query, key, baseline);
    return sum;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int query, int column, float sum) const {
    if (column != 0) return;
    scratch[2 * query] = Baseline(query);
    scratch[2 * query + 1] = sum;
  }
};

struct AddMass : AttentionMass {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {entries, queries()}; }
  MEMSHIFT_HOST_DEVICE float Add(int entry, int query) const {
    const int row = query / shape.query_heads;
    const int key = entry - first_slots[row];
    if (key < FirstVisible(visible[row], window) || key >= visible[row]) return 0;
    return Weight(query, key, scratch[2 * query]) / scratch[2 * query + 1];
  }
  MEMSHIFT_HOST_DEVICE void Finish(int entry, int query, float sum) const {
    if (query == 0) mass[entry] = restart ? sum : mass[entry] + sum;
  }
};

}  // namespace memshift::gpu
