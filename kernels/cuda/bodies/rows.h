// The operations on a pass's own rows. kernels/ops.h says what each computes.
#pragma once

#include <cmath>

#include "kernels/cuda/bodies/body.h"

namespace memshift::gpu {

struct Embed : EmbedOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {hidden.rows, hidden.columns / kPack}; }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t row, int column) const {
    Floats values;
    table.Decode(0, tokens[row], column * kPack, values.at);
    for (float& value : values.at) value *= scale;
    Store(values, hidden.Row(row) + column * kPack);
  }
};

MEMSHIFT_HOST_DEVICE Floats Normalized(Floats values, const Bf16* weight, float mean_square) {
  const Floats weights = Load(weight);
  const float scale = 1.0F / sqrtf(mean_square);
  for (int i = 0; i < kPack; ++i) values.at[i] *= scale * weights.at[i];
  return values;
}

struct AddNorm : AddNormOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {hidden.rows, hidden.columns / kPack}; }
  MEMSHIFT_HOST_DEVICE float Add(int64_t row, int column) const {
    Floats values = Load(hidden.Row(row) + column * kPack);
    if (delta.data != nullptr) {
      AddScaled(Load(delta.Row(row) + column * kPack), delta_scale, values);
      Store(values, hidden.Row(row) + column * kPack);
    }
    return SumSquares(values);
  }
  MEMSHIFT_HOST_DEVICE void Finish(int64_t row, int column, float squares) const {
    const int at = column * kPack;
    if (weight == nullptr) return Store(Load(hidden.Row(row) + at), out.Row(row) + at);
    Store(Normalized(Load(hidden.Row(row) + at), weight + at, squares / hidden.columns + epsilon),
          out.Row(row) + at);
  }
};

struct Normalize : NormalizeOp {
  MEMSHIFT_HOST_DEVICE Bf16* At(int row, int column) const {
    return rows.Row(row) + first + column * kPack;
  }

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {rows.rows, count / kPack}; }
  MEMSHIFT_HOST_DEVICE float Add(int row, int column) const {
    return SumSquares(Load(At(row, column)));
  }
  MEMSHIFT_HOST_DEVICE void Finish(int row, int column, float squares) const {
    Store(Normalized(Load(At(row, column)), weight + column * kPack, squares / count + epsilon),
          At(row, column));
  }
};

// A "row" here is one query or key head of one token.
struct NormalizeHeads : NormalizeHeadsOp {
  MEMSHIFT_HOST_DEVICE int heads() const { return shape.query_heads + shape.kv_heads; }
  MEMSHIFT_HOST_DEVICE Bf16* At(int row, int column) const {
    return qkv + int64_t{row / heads()} * shape.qkv_width() + row % heads() * shape.head_dim +
           column * kPack;
  }

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {rows * heads(), shape.head_dim / kPack}; }
  MEMSHIFT_HOST_DEVICE float Add(int row, int column) const {
    return SumSquares(Load(At(row, column)));
  }
  MEMSHIFT_HOST_DEVICE void Finish(int row, int column, float squares) const {
    const Bf16* weight = row % heads() < shape.query_heads ? query_weight : key_weight;
    Store(Normalized(Load(At(row, column)), weight + column * kPack,
                     squares / shape.head_dim + epsilon),
          At(row, column));
  }
};

struct RotateAndStore : RotateAndStoreOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {rows, shape.qkv_width() / (2 * kPack)}; }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t row, int column) const {
    const int dim = shape.head_dim;
    const PairIndex index(column, dim);
    Bf16* place = qkv + row * shape.qkv_width() + index.head * dim + index.first;
    HeadPair pair = HeadPair::At(place, dim);
    const int kv_head = index.head - shape.query_heads;
    const bool is_value = kv_head >= shape.kv_heads;
    if (!is_value)
      pair.Rotate(HeadPair::At(rope + int64_t{positions[row]} * dim + index.first, dim));
    if (kv_head < 0) {
      HeadPair scaled{};
      scaled.Add(pair, query_scale);
      pair = scaled;
    } else {
      place = pool.Side(is_value ? kValue : kKey) + int64_t{slots[row]} * shape.kv_width() +
              kv_head % shape.kv_heads * dim + index.first;
    }
    pair.StoreAt(place, dim);
  }
};

struct Activate : ActivateOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {out.rows, out.columns / kPack}; }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t row, int column) const {
    const Bf16* in = gate_up.Row(row) + column * kPack;
    const Floats gate = Load(in);
    Floats up = Load(in + out.columns);
    for (int i = 0; i < kPack; ++i) {
      float x = gate.at[i];
      float slope = activation == Activation::kGelu ? kGeluSlope + kGeluBend * x * x : 1;
      if (activation == Activation::kClampedSilu) {
        x = fminf(x, kClamp);
        slope = kClampedSlope;
        up.at[i] = fmaxf(fminf(up.at[i], kClamp), -kClamp) + 1;
      }
      up.at[i] *= x / (1.0F + expf(-slope * x));
    }
    Store(up, out.Row(row) + column * kPack);
  }
};

// Copies rows between scattered and evenly spaced places, a Unit at a time.
template <typename Unit>
struct MoveRows {
  std::byte* scattered;
  size_t scattered_stride;
  const int32_t* slots;
  std::byte* packed;
  size_t packed_stride;
  int rows;
  int row_bytes;
  bool to_scattered;

  MEMSHIFT_HOST_DEVICE Extent extent() const { return {rows, row_bytes / int{sizeof(Unit)}}; }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t row, int column) const {
    Unit* here = reinterpret_cast<Unit*>(scattered + slots[row] * scattered_stride) + column;
    Unit* there = reinterpret_cast<Unit*>(packed + row * packed_stride) + column;
    *(to_scattered ? here : there) = *(to_scattered ? there : here);
  }
};

}  // namespace memshift::gpu
