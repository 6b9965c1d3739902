// Products of whole numbers, for a CodedMatrix that rounds its inputs, in the widest SIMD that the
// CPU has.
#pragma once

#include "kernels/coded_weights.h"
#include "kernels/cpu/panel_math.h"
#include "kernels/cpu/tile_sums.h"

namespace memshift::cpu {

// The inputs of one row that share a scale: input = scale * code.
struct RoundedInputs {
  static int CountOf(const Coding& coding) {
    return coding.group == kLeastGroup ? kLeastGroup : kCodeUnit;
  }

  int8_t codes[kCodeUnit];  // With 4-bit weights, the even ones of each 8 come first.
  float scale;
  int32_t start;  // the product with the weights' middle, negated
  float sum;      // of the inputs
};

struct IntegerMath {
  void (*round)(const Bf16* in, const CodedMatrix& matrix, RoundedInputs* out);
  // `in` is [rows, inputs / RoundedInputs::CountOf].
  void (*multiply)(const CodedMatrix& matrix, const std::byte* panel, const RoundedInputs* in,
                   int rows, const PanelOut& out, TileSums tiles);
  // For `multiply`, which has the same results with any and with none. It is AMX's only once a
  // trial on this CPU has shown that, and that it is the faster.
  TileSums tiles = nullptr;
};

// Null functions where floats would be as fast.
IntegerMath IntegerLoops(const Coding& coding);

}  // namespace memshift::cpu
