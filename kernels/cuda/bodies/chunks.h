// The operations on stored chunks. kernels/ops.h says what each computes.
#pragma once

#include <type_traits>

#include "kernels/chunk_layout.h"
#include "kernels/cuda/bodies/body.h"

namespace memshift::gpu {

// The pack of a token that starts at channel `first`, in a block of this many bits.
template <int kBits>
MEMSHIFT_HOST_DEVICE Floats DecodeCodes(const ChunkBlock& block, int token, int first) {
  static_assert(kPack == kCodePack);
  // Codes are aligned only as the steps before them are.
  using Unit = std::conditional_t<kBits % 2 == 0, uint16_t, uint8_t>;
  const auto* units = reinterpret_cast<const Unit*>(block.Codes(token) + first / kPack * kBits);
  uint64_t codes = 0;
  for (int i = 0; i < kBits / int{sizeof(Unit)}; ++i) {
    codes |= uint64_t{units[i]} << 8 * sizeof(Unit) * i;
  }
  const uint64_t scales = *reinterpret_cast<const uint64_t*>(block.scales() + first);
  const float step = ToFloat(block.steps()[token]);
  Floats values = Load(block.means() + first);
  for (int i = 0; i < kPack; ++i) {
    // Twice the distance from the middle code, so that one integer holds the product.
    const int code = 2 * ((codes >> i * kBits) & ((1 << kBits) - 1)) - ((1 << kBits) - 1);
    values.at[i] += 0.5F * step * (static_cast<uint8_t>(scales >> 8 * i) * code);
  }
  return values;
}

MEMSHIFT_HOST_DEVICE Floats Decode(const ChunkBlock& block, int token, int first) {
  switch (block.bits) {
    case 8:
      return DecodeCodes<8>(block, token, first);
    case 4:
      return DecodeCodes<4>(block, token, first);
    case 3:
      return DecodeCodes<3>(block, token, first);
    case 2:
      return DecodeCodes<2>(block, token, first);
    default:
      return Load(block.PlainRow(token) + first);
  }
}

// One side of one token of a ChunkBatch. `i` counts across the KV heads.
struct ChunkToken {
  // `row` counts the batch's tokens, each with its two sides.
  static MEMSHIFT_HOST_DEVICE ChunkToken Of(const ChunkBatch& batch, int row) {
    const ChunkUse& chunk = batch.chunks[batch.owners[row / kSides]];
    return {batch, chunk, row / kSides - chunk.first_token, row % kSides};
  }

  MEMSHIFT_HOST_DEVICE int entry() const { return chunk.first_token + token; }

  MEMSHIFT_HOST_DEVICE ChunkBlock Block(int i) const {
    return ChunkBlock::Of(batch, chunk, i / batch.shape.head_dim, side);
  }
  MEMSHIFT_HOST_DEVICE Floats Stored(int i) const {
    return Decode(Block(i), token, i % batch.shape.head_dim);
  }
  MEMSHIFT_HOST_DEVICE Floats Fresh(const Bf16* qkv, int i) const {
    return Load(qkv + batch.shape.KvOffset(batch.rows[entry()], side, 0) + i);
  }
  MEMSHIFT_HOST_DEVICE Floats Residual(const Bf16* qkv, int i) const {
    Floats residual = Fresh(qkv, i);
    AddScaled(Stored(i), -1, residual);
    return residual;
  }

  const ChunkBatch& batch;
  const ChunkUse& chunk;
  int token;
  int side;
};

MEMSHIFT_HOST_DEVICE Extent EveryPack(const ChunkBatch& batch) {
  return {batch.tokens * kSides, batch.shape.kv_width() / kPack};
}

struct EncodeChunks : EncodeChunksOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return EveryPack(batch); }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const ChunkToken token = ChunkToken::Of(batch, row);
    const int i = column * kPack;
    Store(token.Fresh(qkv, i), token.Block(i).PlainRow(token.token) + i % batch.shape.head_dim);
  }
};

struct MeanResiduals : MeanResidualsOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {batch.chunk_count * kSides, batch.shape.kv_width() / kPack};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const ChunkUse& chunk = batch.chunks[row / kSides];
    const int side = row % kSides;
    const int count = chunk.samples[side];
    Floats mean{};
    for (int i = 0; i < count; ++i) {
      const ChunkToken token{batch, chunk, samples[chunk.first_sample[side] + i], side};
      AddScaled(token.Residual(qkv, column * kPack), 1.0F / count, mean);
    }
    Store(mean, offsets + int64_t{row} * batch.shape.kv_width() + column * kPack);
  }
};

// Reads a stored value once and writes it once, decoded, corrected and rotated on the way.
struct LoadChunks : LoadChunksOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {batch.tokens * kSides, batch.shape.kv_width() / (2 * kPack)};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int row, int column) const {
    const int dim = batch.shape.head_dim;
    const int64_t width = batch.shape.kv_width();
    const PairIndex index(column, dim);
    const int64_t entry = row / kSides;
    HeadPair fitted{};
    if (const FitGroup* group = fit.GroupOf(entry)) {
      const Bf16* residual = fit.residuals + (group->first_sample * kSides + row % kSides) * width +
                             index.head * dim + index.first;
      for (int sample = 0; sample < group->samples; ++sample, residual += kSides * width) {
        fitted.Add(HeadPair::At(residual, dim), fit.coefficients[entry * kMostSamples + sample]);
      }
    }
    Write(row, index, fitted);
  }

  // `fitted` is the token's correction if it is in a group.
  MEMSHIFT_HOST_DEVICE void Write(int row, const PairIndex& index, const HeadPair& fitted) const {
    const ChunkToken token = ChunkToken::Of(batch, row);
    const int entry = token.entry();
    if (batch.rows[entry] >= 0 || batch.layer < token.chunk.first_layer) return;
    const int dim = batch.shape.head_dim;
    const int64_t width = batch.shape.kv_width();
    const int i = index.head * dim + index.first;

    const ChunkBlock block = ChunkBlock::Of(batch, token.chunk, index.head, token.side);
    HeadPair pair{Decode(block, token.token, index.first),
                  Decode(block, token.token, index.first + dim / 2)};
    if (fit.GroupOf(entry) != nullptr) {
      pair.Add(fitted, 1);
    } else {
      pair.Add(HeadPair::At(offsets + (batch.owners[entry] * kSides + token.side) * width + i, dim),
               weights[row]);
    }
    if (token.side == kKey) {
      pair.Rotate(HeadPair::At(rope + int64_t{positions[entry]} * dim + index.first, dim));
    }
    pair.StoreAt(pool.Side(token.side) + slots[entry] * width + i, dim);
  }
};

struct Divergence : DivergenceOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return EveryPack(batch); }
  MEMSHIFT_HOST_DEVICE float Add(int row, int column) const {
    return SumSquares(ChunkToken::Of(batch, row).Residual(qkv, column * kPack));
  }
  MEMSHIFT_HOST_DEVICE void Finish(int row, int column, float sum) const {
    if (column == 0) squares[row % kSides * batch.tokens + row / kSides] = sum;
  }
};

// Counting needs no sort and no scratch memory, and notes are short.
struct RankTokens : RankTokensOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {batch.tokens, kSides}; }
  MEMSHIFT_HOST_DEVICE void operator()(int entry, int side) const {
    const ChunkUse& chunk = batch.chunks[batch.owners[entry]];
    const float* score = scores + side * batch.tokens;
    int rank = 0;
    for (int other = chunk.first_token; other < chunk.first_token + chunk.tokens; ++other) {
      rank += score[other] > score[entry] || (score[other] == score[entry] && other < entry);
    }
    ranks[side * batch.tokens + entry] = rank;
  }
};

}  // namespace memshift::gpu
