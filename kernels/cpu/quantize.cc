// Before RoPE a channel keeps its mean and its spread from token to token, so those are taken out
// first. What is left of a token is close to Gaussian, and gets the step that suits it best.
// Scaling each group to its extremes, as KIVI does, would spend most of a few levels on rare
// values.
#include "kernels/cpu/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

namespace memshift::cpu {
namespace {

void DescribeChannels(const ChunkBlock& from, const ChunkBlock& to) {
  std::vector<float> means(from.head_dim);
  std::vector<float> squares(from.head_dim);
  for (int t = 0; t < from.tokens; ++t) {
    const Bf16* row = from.PlainRow(t);
    for (int c = 0; c < from.head_dim; ++c) means[c] += ToFloat(row[c]);
  }
  for (int c = 0; c < from.head_dim; ++c) {
    to.means()[c] = ToBf16(means[c] / from.tokens);
    means[c] = ToFloat(to.means()[c]);
  }
  for (int t = 0; t < from.tokens; ++t) {
    const Bf16* row = from.PlainRow(t);
    for (int c = 0; c < from.head_dim; ++c) {
      const float deviation = ToFloat(row[c]) - means[c];
      squares[c] += deviation * deviation;
    }
  }
  const float widest = std::ranges::max(squares);
  for (int c = 0; c < from.head_dim; ++c) {
    to.scales()[c] = ChannelScale(squares[c], widest);
  }
}

// One token at a time, with its channels' means and scales taken out.
class TokenQuantizer {
 public:
  explicit TokenQuantizer(const ChunkBlock& block)
      : block_(block), values_(block.head_dim), levels_(block.head_dim) {
    for (int c = 0; c < block.head_dim; ++c) {
      means_.push_back(ToFloat(block.means()[c]));
      scales_.push_back(block.scales()[c]);
    }
  }

  void Quantize(const Bf16* row, int token) {
    const size_t count = values_.size();
    float peak = 0;
#pragma omp simd reduction(max : peak)
    for (size_t c = 0; c < count; ++c) {
      values_[c] = (ToFloat(row[c]) - means_[c]) / scales_[c];
      peak = std::max(peak, std::abs(values_[c]));
    }
    if (!std::isnormal(peak / block_.middle())) return;  // A step of zero leaves the means.

    Rounding best{.error = INFINITY};
    for (int i = 0; i < block_.step_tries(); ++i) {
      const Rounding rounding = Round(block_.TriedStep(peak, i));
      if (i == 0 || rounding.error < best.error) best = rounding;
    }
    Round(best.step);
    block_.steps()[token] = ToBf16(best.decoding_step);
    for (size_t first = 0; first < count; first += kCodePack) {
      uint64_t word = 0;
      for (int i = 0; i < kCodePack; ++i) {
        word |= static_cast<uint64_t>(static_cast<int>(levels_[first + i] + block_.middle()))
                << (i * block_.bits);
      }
      std::memcpy(block_.Codes(token) + first / kCodePack * block_.bits, &word, block_.bits);
    }
  }

 private:
  struct Rounding {
    float step;
    float decoding_step;  // the one with which these levels come closest
    float error;          // squared, less a constant
  };

  Rounding Round(float step) {
    const size_t count = values_.size();
    const float middle = block_.middle();
    const float inverse = 1 / step;
    float cross = 0;
    float square = 0;
#pragma omp simd reduction(+ : cross, square)
    for (size_t c = 0; c < count; ++c) {
      const float code = std::min(2 * middle, std::max(0.0F, values_[c] * inverse + middle + 0.5F));
      levels_[c] = static_cast<int>(code) - middle;
      const float weighted = scales_[c] * scales_[c] * levels_[c];
      cross += weighted * values_[c];
      square += weighted * levels_[c];
    }
    return {step, cross / square, -cross * cross / square};
  }

  const ChunkBlock& block_;
  std::vector<float> means_;
  std::vector<float> scales_;
  std::vector<float> values_;
  std::vector<float> levels_;
};

}  // namespace

void QuantizeBlock(const ChunkBlock& from, const ChunkBlock& to) {
  DescribeChannels(from, to);
  TokenQuantizer quantizer(to);
  for (int token = 0; token < from.tokens; ++token) quantizer.Quantize(from.PlainRow(token), token);
}

void Quantize(const QuantizeOp& op) {
  std::memset(op.coded, 0, op.heads * ChunkHeadBytes(op.codec, op.tokens, op.head_dim));
  for (int block = 0; block < op.blocks(); ++block) QuantizeBlock(op.Plain(block), op.Coded(block));
}

}  // namespace memshift::cpu
