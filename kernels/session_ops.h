// The operations that score a session's rows and take them out of the pool.
#pragma once

#include "kernels/ops.h"

namespace memshift {

// mean = the mean of the rows' queries.
struct MeanQueriesOp {
  const Bf16* qkv;
  float* mean;  // [query_heads * head_dim]
  int rows;
  HeadShape shape;
};

// sums[entry] += the keys of that entry, summed over the heads.
struct SumKeysOp {
  const Bf16* keys;      // of the pool
  const int32_t* slots;  // [entries]
  float* sums;           // [entries, head_dim]
  int entries;
  HeadShape shape;
};

// Copies pool rows into one layer of a bf16 chunk, and undoes RoPE on the keys, amplitude and all.
struct SaveRowsOp {
  KvLayer pool;
  const int32_t* slots;      // [tokens]
  const int32_t* positions;  // [tokens]
  const float* rope;
  std::byte* chunk;
  int tokens;
  int layer;
  HeadShape shape;
};

}  // namespace memshift
