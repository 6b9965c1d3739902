// kernels/recurrent_ops.h says what these compute. RecurOp is Convolve, KeepInputs and DeltaRule.
#pragma once

#include "kernels/cuda/bodies/body.h"
#include "kernels/recurrent_ops.h"

// Keeps an array in registers.
#ifdef __CUDA_ARCH__
#define MEMSHIFT_UNROLL _Pragma("unroll")
#else
#define MEMSHIFT_UNROLL
#endif

namespace memshift::gpu {

struct RecurrentInputs : RecurOp {
  // A column of `mixed`, also for the rows before a span.
  MEMSHIFT_HOST_DEVICE float Input(const RecurrentSpan& span, int row, int column) const {
    if (row >= span.first_row) return ToFloat(mixed.Row(row)[column]);
    if (span.from == RecurrentSpan::kZeros) return 0;
    return *Earlier(span.from, shape.taps - 1 + row - span.first_row, column);
  }
  MEMSHIFT_HOST_DEVICE float* Earlier(int state, int tap, int column) const {
    const int channels = shape.channels();
    return states.At(state, column / channels, tap * channels + column % channels);
  }
};

struct Convolve : RecurrentInputs {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {mixed.rows, mixed.columns}; }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    int low = 0;
    for (int high = span_count - 1; low < high;) {
      const int middle = (low + high) / 2;
      spans[middle].end_row <= row ? low = middle + 1 : high = middle;
    }
    float sum = 0;
    for (int tap = 0; tap < shape.taps; ++tap) {
      sum += taps[tap * mixed.columns + column] *
             Input(spans[low], row - (shape.taps - 1) + tap, column);
    }
    scratch.Row(row)[column] = sum / (1 + expf(-sum));
  }
};

// A "row" here is a span. Only the last write may replace `from`, and it moves inputs to lower
// taps.
struct KeepInputs : RecurrentInputs {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {span_count, mixed.columns}; }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const RecurrentSpan& span = spans[row];
    for (int i = 0; i < span.write_count; ++i) {
      const RecurrentSpan::Write& write = span.writes[i];
      for (int tap = 0; tap + 1 < shape.taps; ++tap)
        *Earlier(write.to, tap, column) =
            Input(span, write.end_row - (shape.taps - 1) + tap, column);
    }
  }
};

// A "row" here is one value head of a span. A thread holds one column of its matrix.
struct DeltaRule : RecurOp {
  static constexpr int kMost = RecurrentShape::kMostKeyDim;

  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {span_count * shape.value_heads, shape.value_dim};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int index, int column) const {
    const RecurrentSpan& span = spans[index / shape.value_heads];
    const int head = index % shape.value_heads;
    const int key_head = head / shape.group();
    const int first = shape.MatrixAt(head % shape.group()) + column;
    const bool is_zero = span.from == RecurrentSpan::kZeros;
    float own[kMost];
    MEMSHIFT_UNROLL
    for (int i = 0; i < kMost; ++i) {
      own[i] = is_zero || i >= shape.key_dim
                   ? 0
                   : *states.At(span.from, key_head, first + i * shape.value_dim);
    }
    for (int row = span.first_row, write = 0;; ++row) {
      for (; write < span.write_count && span.writes[write].end_row == row; ++write) {
        MEMSHIFT_UNROLL
        for (int i = 0; i < kMost; ++i) {
          if (i < shape.key_dim)
            *states.At(span.writes[write].to, key_head, first + i * shape.value_dim) = own[i];
        }
      }
      if (row == span.end_row) return;
      out.Row(row)[head * shape.value_dim + column] = ToBf16(Step(row, head, column, own));
    }
  }

  MEMSHIFT_HOST_DEVICE float Step(int row, int head, int column, float (&own)[kMost]) const {
    const float* const query = scratch.Row(row) + head / shape.group() * shape.channels();
    const float* const key = query + shape.key_dim;
    float recalled = 0;
    float key_square = kLengthEpsilon;
    MEMSHIFT_UNROLL
    for (int first = 0; first < kMost; first += kPack) {
      if (first >= shape.key_dim) continue;
      const Floats keys = Load(key + first);
      key_square += SumSquares(keys);
      for (int i = 0; i < kPack; ++i) recalled += own[first + i] * keys.at[i];
    }
    const float kept = Kept(row, head);
    const float key_scale = 1 / sqrtf(key_square);
    const float value = key[shape.key_dim + head % shape.group() * shape.value_dim + column];
    const float change = key_scale * Written(row, head) * (value - kept * key_scale * recalled);
    float sum = 0;
    float query_square = kLengthEpsilon;
    MEMSHIFT_UNROLL
    for (int first = 0; first < kMost; first += kPack) {
      if (first >= shape.key_dim) continue;
      const Floats keys = Load(key + first);
      const Floats queries = Load(query + first);
      query_square += SumSquares(queries);
      for (int i = 0; i < kPack; ++i) {
        own[first + i] = kept * own[first + i] + change * keys.at[i];
        sum += own[first + i] * queries.at[i];
      }
    }
    return sum / sqrtf(query_square * shape.key_dim);
  }
};

struct Gate : GateOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {heads.rows, heads.columns / kPack}; }
  MEMSHIFT_HOST_DEVICE float Add(int row, int column) const {
    return SumSquares(Load(heads.Row(row) + column * kPack));
  }
  MEMSHIFT_HOST_DEVICE void Finish(int64_t row, int column, float squares) const {
    const int64_t at = row * heads.columns + column * kPack;
    const Floats gate = Load(gates + at);
    const float scale = 1 / sqrtf(squares / heads.columns + epsilon);
    Floats values = Load(heads.data + at);
    for (int i = 0; i < kPack; ++i) {
      values.at[i] /= 1 + expf(-gate.at[i]);
      if (weight != nullptr)
        values.at[i] *= gate.at[i] * scale * ToFloat(weight[column * kPack + i]);
    }
    Store(values, heads.data + at);
  }
};

}  // namespace memshift::gpu
