// A chunk is [layer][kv head][side] blocks, each [token][head_dim], with keys before RoPE.
// Heads come before tokens so that a rank's share of a layer is one range of bytes.
#pragma once

#include "kernels/ops.h"

namespace memshift {

MEMSHIFT_HOST_DEVICE size_t ChunkBlockBytes(int tokens, int head_dim) {
  return sizeof(Bf16) * tokens * head_dim;
}

MEMSHIFT_HOST_DEVICE std::byte* ChunkBlock(const ChunkBatch& batch, const ChunkUse& chunk, int head,
                                           int side) {
  const size_t index = (batch.layer * batch.shape.kv_heads + head) * kSides + side;
  return chunk.data + index * ChunkBlockBytes(chunk.tokens, batch.shape.head_dim);
}

}  // namespace memshift
