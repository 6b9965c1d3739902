// The inner loops that read and write pages, in the widest SIMD that the CPU has.
#pragma once

#include "kernels/page_ops.h"

namespace memshift::cpu {

inline constexpr int kScanHeads = 4;

struct PageMath {
  // `keys` and `values` are the first token's, and `stride` leads to the next one's.
  void (*encode)(const Bf16* keys, const Bf16* values, int64_t stride, int tokens, PageBlock block);
  void (*decode)(PageBlock block, int token, Bf16* key, Bf16* value);

  // Estimates query . key for every token, and for up to kScanHeads queries.
  //   queries: [heads, head_dim]    scores: [heads][kPageTokens], `stride` apart
  void (*scan)(PageBlock block, const float* queries, int heads, float* scores, int64_t stride);
  // Turns a page's log2 scores into weights as ScanPagesOp has them, and returns their sum.
  float (*weigh)(float* scores, uint64_t tokens, float log2_sum);
  // The tokens that weigh more than `least`. `rest` gets the sum of the others.
  uint64_t (*pick)(const float* weights, float least, float* rest);
  // Adds a token's weighted value to `sum`, and returns its true weight.
  float (*fetch)(PageBlock block, int token, const float* query, float log2_sum, float* sum);
};

const PageMath& PageLoops();

}  // namespace memshift::cpu
