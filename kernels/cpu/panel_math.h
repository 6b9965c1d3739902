// The inner loop of a float matrix product, in the widest SIMD that the CPU has.
#pragma once

#include <cstdint>

#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {

// out = in * weights + bias, for up to PanelMath::width outputs.
struct PanelProduct {
  const float* in;      // [rows, depth]
  const Bf16* weights;  // [depth, width]
  const float* bias;    // [width]
  Bf16* narrow_out;     // [rows, columns], or null
  float* wide_out;      // the same, used in its place
  int in_stride;
  int weight_stride;
  int out_stride;
  int rows;
  int depth;
  int columns;
};

struct PanelMath {
  void (*multiply)(const PanelProduct& product);
  int width;  // two vectors
};

const PanelMath& Panels();

}  // namespace memshift::cpu
