// Element-wise routines on one row, in the widest SIMD that the CPU has.
#pragma once

#include <cstdint>

#include "kernels/chunk_layout.h"

namespace memshift::cpu {

inline constexpr int kMostLanes = 16;  // floats in a vector

struct VectorMath {
  void (*widen)(const Bf16* in, int count, float* out);
  void (*narrow)(const float* in, int count, Bf16* out);
  // sum += in
  void (*add)(const Bf16* in, int count, float* sum);
  void (*add_scaled)(const Bf16* in, float scale, int count, float* sum);
  // values = from - values. Returns the squared length of that difference.
  float (*subtract_from)(const Bf16* from, int count, float* values);
  // One token of a block in any codec.
  void (*decode)(const ChunkBlock& block, int token, float* out);
  void (*rms_norm)(const float* in, const Bf16* weight, float epsilon, int count, Bf16* out);
  void (*activate)(Activation activation, const Bf16* gate, const Bf16* up, int count, Bf16* out);
  // out = RoPE(in) for one head.
  void (*rotate)(const Bf16* in, const float* rope, int head_dim, Bf16* out);
  // out = RoPE(in + weight * offset) for one head. `rope` may be null.
  void (*shift_rotate)(const float* in, const float* offset, float weight, const float* rope,
                       int head_dim, Bf16* out);
  // out[i] = even[i] | odd[i] << 16
  void (*interleave)(const Bf16* even, const Bf16* odd, int count, uint32_t* out);
  // In place, of scores that include the factor log2(e).
  void (*softmax_row)(float* scores, int count);
};

const VectorMath& Math();

}  // namespace memshift::cpu
