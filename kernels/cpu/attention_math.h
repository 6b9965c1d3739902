// The inner loops of attention, in the widest SIMD that the CPU has.
#pragma once

#include <cstdint>

#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {

// Attention works on blocks of this many query columns, in steps of kColumnStep.
inline constexpr int kBlockColumns = 48;
inline constexpr int kColumnStep = kMostLanes;

// One step of the online softmax, down the columns of a block of scores.
struct SoftmaxStep {
  float* scores;           // [keys, kBlockColumns]; replaced by the weights unless `pairs` is set
  uint32_t* pairs;         // [keys / 2, kBlockColumns]: the weights of two keys as bf16; or null
  const int32_t* visible;  // [columns], or null where every column sees every key
  float* maxima;           // [columns], running
  float* sums;             // [columns], running
  float* rescale;          // [columns], out: the factor for what earlier steps accumulated
  int first_key;
  int window;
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

inline constexpr int kSpanKeys = 64;
inline constexpr int kSpanHeads = 4;

// The attention of up to kSpanHeads heads of one row, over up to kSpanKeys keys of their KV head.
struct SpanAttention {
  const float* queries;  // [heads, head_dim]
  const Bf16* keys;      // of slot 0
  const Bf16* values;
  const int32_t* slots;  // [count]
  float* maxima;         // [heads], out, scaled
  float* sums;           // [heads], out
  float* out;            // [heads, head_dim], not yet divided by the sums
  int64_t stride;        // from slot to slot
  int count;
  int heads;
  int head_dim;  // a multiple of 8
  float scale;   // includes log2(e)
};

struct AttentionMath {
  void (*softmax_step)(const SoftmaxStep& step);
  void (*float_product)(const BlockProduct& product);
  void (*attend_span)(const SpanAttention& span);
};

const AttentionMath& AttentionLoops();

// Needs AVX-512 bf16, which Highway does not wrap.
void Bf16Product(const BlockProduct& product);

}  // namespace memshift::cpu
