// Element-wise routines on one row, in the widest SIMD that the CPU has.
#pragma once

#include <cstdint>

#include "kernels/chunk_layout.h"

namespace memshift::cpu {

// Attention works on blocks of this many query columns, in steps of kColumnStep.
inline constexpr int kBlockColumns = 48;
inline constexpr int kColumnStep = 16;

// One step of the online softmax, down the columns of a block of scores.
struct SoftmaxStep {
  float* scores;           // [keys, kBlockColumns]; replaced by the weights unless `pairs` is set
  uint32_t* pairs;         // [keys / 2, kBlockColumns]: the weights of two keys as bf16; or null
  const int32_t* visible;  // [columns], or null where every column sees every key
  float* maxima;           // [columns], running
  float* sums;             // [columns], running
  float* rescale;          // [columns], out: the factor for what earlier steps accumulated
  int first_key;
  int keys;  // even
  int columns;
  float scale;  // includes log2(e)
};

// out[r][c] = out[r][c] * rescale[c] + sum over k of left(r, k) * right[k][c].
// An element is a float, or for the bf16 product two bf16 that are neighbours along k.
struct BlockProduct {
  const void* left;
  int row_stride;
  int depth_stride;
  const void* right;     // [depth, kBlockColumns]
  float* out;            // [rows, kBlockColumns]
  const float* rescale;  // [columns], or null to overwrite
  int rows;              // a multiple of 8
  int depth;
  int columns;
};

// out = in * weights + bias, for up to VectorMath::panel_width outputs.
struct PanelProduct {
  const float* in;      // [rows, depth]
  const Bf16* weights;  // [depth, panel_width]
  const float* bias;    // [panel_width]
  Bf16* narrow_out;     // [rows, columns], or null
  float* wide_out;      // the same, used in its place
  int in_stride;
  int weight_stride;
  int out_stride;
  int rows;
  int depth;
  int columns;
};

struct VectorMath {
  void (*widen)(const Bf16* in, int count, float* out);
  void (*narrow)(const float* in, int count, Bf16* out);
  // sum += in
  void (*add)(const Bf16* in, int count, float* sum);
  // values = from - values. Returns the squared length of that difference.
  float (*subtract_from)(const Bf16* from, int count, float* values);
  // One token of a block in any codec.
  void (*decode)(const ChunkBlock& block, int token, float* out);
  void (*rms_norm)(const float* in, const Bf16* weight, float epsilon, int count, Bf16* out);
  void (*swiglu)(const Bf16* gate, const Bf16* up, int count, Bf16* out);
  // out = RoPE(in) for one head.
  void (*rotate)(const Bf16* in, const float* rope, int head_dim, Bf16* out);
  // out = RoPE(in + weight * offset) for one head. `rope` may be null.
  void (*shift_rotate)(const float* in, const float* offset, float weight, const float* rope,
                       int head_dim, Bf16* out);
  // out[i] = even[i] | odd[i] << 16
  void (*interleave)(const Bf16* even, const Bf16* odd, int count, uint32_t* out);
  void (*softmax_step)(const SoftmaxStep& step);
  // In place, of scores that include the factor log2(e).
  void (*softmax_row)(float* scores, int count);
  void (*float_product)(const BlockProduct& product);
  void (*panel_product)(const PanelProduct& product);
  int panel_width;
};

const VectorMath& Math();

// Needs AVX-512 bf16, which Highway does not wrap.
void Bf16Product(const BlockProduct& product);

}  // namespace memshift::cpu
