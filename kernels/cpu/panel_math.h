// The inner loop of a float matrix product, in the widest SIMD that the CPU has.
#pragma once

#include <cstdint>

#include "kernels/cpu/vector_math.h"
#include "kernels/views.h"

namespace memshift::cpu {

// Where the sums of up to PanelMath::width outputs go.
struct PanelOut {
  // Of the outputs from `first` on, in the rows from `row` on.
  static PanelOut In(const NumberView& out, int64_t row, int first, int columns,
                     const float* bias) {
    const int64_t at = row * out.columns + first;
    if (out.type == DataType::kBf16)
      return {bias, static_cast<Bf16*>(out.data) + at, nullptr, out.columns, columns};
    return {bias, nullptr, static_cast<float*>(out.data) + at, out.columns, columns};
  }

  const float* bias;  // [width]
  Bf16* narrow;       // [rows, columns], or null
  float* wide;        // the same, used in its place
  int stride;
  int columns;
};

// out = in * weights + bias
struct PanelProduct {
  const float* in;      // [rows, depth]
  const Bf16* weights;  // [depth, width]
  PanelOut out;
  int in_stride;
  int weight_stride;
  int rows;
  int depth;
};

// The same from bf16 inputs, two at a time.
struct PairProduct {
  const Bf16* in;       // [rows, depth]
  const Bf16* weights;  // [depth / 2, even or odd output, width / 2, 2]
  PanelOut out;
  int in_stride;
  int rows;
  int depth;
};

struct PanelMath {
  void (*multiply)(const PanelProduct& product);
  void (*multiply_pairs)(const PairProduct& product);  // null, or needs AVX-512 bf16
  // The same for panels that lie one after another, and are not in the cache yet.
  void (*stream_pairs)(const PairProduct& product);
  int width;  // two vectors
};

const PanelMath& Panels();

}  // namespace memshift::cpu
