// The inner loops over one panel of a CodedMatrix, in the widest SIMD that the CPU has.
#pragma once

#include "kernels/coded_weights.h"

namespace memshift::cpu {

// All go on to the next multiple of kCodeUnit inputs.
struct CodedMath {
  // Gives [inputs, width], as PanelProduct takes it.
  void (*decode)(const CodedMatrix& matrix, const std::byte* panel, Bf16* out);
  // The same as [inputs / 2, even or odd output, width / 2, 2], as PairProduct takes it.
  void (*decode_pairs)(const CodedMatrix& matrix, const std::byte* panel, Bf16* out);
  // out[width] = one row's product. `sums` has the sum of each kLeastGroup inputs.
  void (*multiply_row)(const CodedMatrix& matrix, const std::byte* panel, const float* in,
                       const float* sums, float* out);
};

CodedMath CodedLoops(const Coding& coding);

}  // namespace memshift::cpu
