// QuantizeOp is these three in turn. kernels/cpu/quantize.cc explains the method.
#pragma once

#include <cfloat>

#include "kernels/chunk_layout.h"
#include "kernels/cuda/bodies/body.h"

namespace memshift::gpu {

struct EachChannel : QuantizeOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {blocks(), head_dim}; }

  float* squares;  // [blocks, head_dim]
};

struct MeasureChannels : EachChannel {
  MEMSHIFT_HOST_DEVICE void operator()(int block, int channel) const {
    const ChunkBlock from = Plain(block);
    float sum = 0;
    for (int token = 0; token < tokens; ++token) sum += ToFloat(from.PlainRow(token)[channel]);
    const Bf16 mean = Coded(block).means()[channel] = ToBf16(sum / tokens);
    sum = 0;
    for (int token = 0; token < tokens; ++token) {
      const float deviation = ToFloat(from.PlainRow(token)[channel]) - ToFloat(mean);
      sum += deviation * deviation;
    }
    squares[block * head_dim + channel] = sum;
  }
};

struct ScaleChannels : EachChannel {
  MEMSHIFT_HOST_DEVICE void operator()(int block, int channel) const {
    const ChunkBlock to = Coded(block);
    const float* own = squares + block * head_dim;
    float widest = 0;
    for (int other = 0; other < head_dim; ++other) widest = fmaxf(widest, own[other]);
    to.scales()[channel] = ChannelScale(own[channel], widest);
    // The padding goes to the store, and must not hold what this memory held before.
    auto* const end =
        reinterpret_cast<uint8_t*>(to.data) + ChunkBlockBytes(to.bits, tokens, head_dim);
    if (uint8_t* const pad = to.Codes(tokens) + channel; pad < end) *pad = 0;
  }
};

struct QuantizeTokens : QuantizeOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {blocks(), tokens}; }
  MEMSHIFT_HOST_DEVICE void operator()(int block, int token) const {
    const ChunkBlock to = Coded(block);
    const Bf16* row = Plain(block).PlainRow(token);
    float peak = 0;
    for (int c = 0; c < head_dim; ++c) peak = fmaxf(peak, fabsf(Value(to, row, c)));
    const bool is_flat = !(peak / to.middle() >= FLT_MIN && peak <= FLT_MAX);
    float best_step = 0;
    float best_gain = -1;
    float decoding_step = 0;  // Zero leaves the means.
    for (int attempt = 0; !is_flat && attempt < to.step_tries(); ++attempt) {
      const float step = to.TriedStep(peak, attempt);
      float cross = 0;
      float square = 0;
      for (int c = 0; c < head_dim; ++c) {
        const float value = Value(to, row, c);
        const float level = Code(to, value, step) - to.middle();
        const float weighted = to.scales()[c] * to.scales()[c] * level;
        cross += weighted * value;
        square += weighted * level;
      }
      if (attempt > 0 && !(cross * cross / square > best_gain)) continue;
      best_gain = cross * cross / square;
      best_step = step;
      decoding_step = cross / square;
    }
    to.steps()[token] = ToBf16(decoding_step);
    uint8_t* codes = to.Codes(token);
    for (int first = 0; first < head_dim; first += kCodePack) {
      uint64_t word = 0;
      for (int i = 0; !is_flat && i < kCodePack; ++i)
        word |= static_cast<uint64_t>(Code(to, Value(to, row, first + i), best_step))
                << i * to.bits;
      for (int i = 0; i < to.bits; ++i) *codes++ = word >> 8 * i;
    }
  }

  static MEMSHIFT_HOST_DEVICE float Value(const ChunkBlock& to, const Bf16* row, int channel) {
    return (ToFloat(row[channel]) - ToFloat(to.means()[channel])) / to.scales()[channel];
  }
  static MEMSHIFT_HOST_DEVICE int Code(const ChunkBlock& to, float value, float step) {
    return fminf(2 * to.middle(), fmaxf(0.0F, value * (1 / step) + to.middle() + 0.5F));
  }
};

}  // namespace memshift::gpu
