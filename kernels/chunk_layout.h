// A chunk is [layer][kv head][side] blocks, with keys before RoPE. Heads come before tokens so that
// a rank's share of a layer is one range of bytes.
//
// A bf16 block is [token][head_dim]. A quantized block holds, padded to 16 bytes,
//   bf16 means[head_dim], u8 scales[head_dim], bf16 steps[tokens], codes[tokens][head_dim]
// and stands for
//   x[t][c] = means[c] + scales[c] * steps[t] * (codes[t][c] - (2^bits - 1) / 2).
// Each 8 codes fill `bits` bytes, the first code in the lowest bits.
#pragma once

#include <cmath>

#include "kernels/ops.h"

namespace memshift {

inline constexpr int kCodePack = 8;
inline constexpr int kPlainBits = 16;

// Of each value. An error in a key is multiplied by a query and then exponentiated, so the
// smallest codec gives keys a third bit.
MEMSHIFT_HOST_DEVICE int CodeBits(Codec codec, int side) {
  switch (codec) {
    case Codec::kInt8:
      return 8;
    case Codec::kInt4:
      return 4;
    case Codec::kInt2:
      return side == kKey ? 3 : 2;
    default:
      return kPlainBits;
  }
}

MEMSHIFT_HOST_DEVICE size_t ChunkBlockBytes(int bits, size_t tokens, int head_dim) {
  const size_t values = tokens * head_dim / kCodePack * bits;
  if (bits == kPlainBits) return values;
  return ((sizeof(Bf16) + 1) * head_dim + sizeof(Bf16) * tokens + values + 15) / 16 * 16;
}

// Of one head of one layer, both sides.
MEMSHIFT_HOST_DEVICE size_t ChunkHeadBytes(Codec codec, int tokens, int head_dim) {
  return ChunkBlockBytes(CodeBits(codec, kKey), tokens, head_dim) +
         ChunkBlockBytes(CodeBits(codec, kValue), tokens, head_dim);
}

struct ChunkBlock {
  // `head` counts across the layers that `data` holds.
  static MEMSHIFT_HOST_DEVICE ChunkBlock At(std::byte* data, Codec codec, int tokens, int head_dim,
                                            int head, int side) {
    data += head * ChunkHeadBytes(codec, tokens, head_dim);
    if (side == kValue) data += ChunkBlockBytes(CodeBits(codec, kKey), tokens, head_dim);
    return {data, CodeBits(codec, side), tokens, head_dim};
  }
  static MEMSHIFT_HOST_DEVICE ChunkBlock Of(const ChunkBatch& batch, const ChunkUse& chunk,
                                            int head, int side) {
    return At(chunk.data, chunk.codec, chunk.tokens, batch.shape.head_dim,
              batch.layer * batch.shape.kv_heads + head, side);
  }

  MEMSHIFT_HOST_DEVICE bool plain() const { return bits == kPlainBits; }
  MEMSHIFT_HOST_DEVICE Bf16* PlainRow(int64_t token) const {
    return reinterpret_cast<Bf16*>(data) + token * head_dim;
  }

  MEMSHIFT_HOST_DEVICE Bf16* means() const { return reinterpret_cast<Bf16*>(data); }
  MEMSHIFT_HOST_DEVICE uint8_t* scales() const {
    return reinterpret_cast<uint8_t*>(means() + head_dim);
  }
  MEMSHIFT_HOST_DEVICE Bf16* steps() const { return reinterpret_cast<Bf16*>(scales() + head_dim); }
  MEMSHIFT_HOST_DEVICE uint8_t* Codes(int64_t token) const {
    return reinterpret_cast<uint8_t*>(steps() + tokens) + token * (head_dim / kCodePack * bits);
  }
  MEMSHIFT_HOST_DEVICE float middle() const { return 0.5F * ((1 << bits) - 1); }
  // The steps that a quantizer tries. With few levels it pays to clip the largest values.
  MEMSHIFT_HOST_DEVICE int step_tries() const { return bits == 8 ? 1 : 5; }
  MEMSHIFT_HOST_DEVICE float TriedStep(float peak, int attempt) const {
    return peak / middle() * (1 - 0.5F * attempt / bits);
  }

  std::byte* data;
  int bits;
  int tokens;
  int head_dim;
};

// Of a channel, from its summed squares and the largest of its block. fmaxf also turns the 0 / 0 of
// a constant block into 1.
MEMSHIFT_HOST_DEVICE uint8_t ChannelScale(float squares, float widest) {
  return fmaxf(1.0F, roundf(255 * sqrtf(squares / widest)));
}

// Writes every byte of `coded` from a bf16 chunk of the same shape.
struct QuantizeOp {
  MEMSHIFT_HOST_DEVICE int blocks() const { return heads * kSides; }
  MEMSHIFT_HOST_DEVICE ChunkBlock Plain(int block) const {
    return ChunkBlock::At(plain, Codec::kBf16, tokens, head_dim, block / kSides, block % kSides);
  }
  MEMSHIFT_HOST_DEVICE ChunkBlock Coded(int block) const {
    return ChunkBlock::At(coded, codec, tokens, head_dim, block / kSides, block % kSides);
  }

  std::byte* plain;
  std::byte* coded;
  Codec codec;
  int tokens;
  int heads;  // of all layers
  int head_dim;
};

}  // namespace memshift
