#pragma once

#include "kernels/chunk_layout.h"
#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {

// One side of one token of a batch, across the KV heads, in any codec.
inline void ReadStored(const ChunkBatch& batch, int entry, int side, float* out) {
  const ChunkUse& chunk = batch.chunks[batch.owners[entry]];
  for (int head = 0; head < batch.shape.kv_heads; ++head) {
    Math().decode(ChunkBlock::Of(batch, chunk, head, side), entry - chunk.first_token,
                  out + head * batch.shape.head_dim);
  }
}

// The same of fresh - stored, for a computed token. Returns its squared length.
inline float ReadResidual(const ChunkBatch& batch, const Bf16* qkv, int entry, int side,
                          float* out) {
  ReadStored(batch, entry, side, out);
  return Math().subtract_from(qkv + batch.shape.KvOffset(batch.rows[entry], side, 0),
                              batch.shape.kv_width(), out);
}

}  // namespace memshift::cpu
