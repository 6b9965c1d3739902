#include "kernels/cpu/page_math.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <vector>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/page_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

constexpr int kWordCodes = PageBlock::kWordCodes;
// A head is a whole number of these.
using Channels = hn::CappedTag<float, kWordCodes>;

template <typename D, typename Code>
HWY_INLINE hn::Vec<D> LoadCodes(D d, const Code* codes) {
  const auto bytes = hn::LoadU(hn::Rebind<Code, D>(), codes);
  return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), bytes));
}

template <typename D, typename Code>
HWY_INLINE void StoreCodes(D, hn::Vec<D> levels, Code* codes) {
  const hn::Rebind<Code, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(levels)), bytes, codes);
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadKey(D d, const PageBlock& block, int token, int first) {
  return hn::MulAdd(LoadCodes(d, block.Key(token) + first), LoadBf16(d, block.steps() + first),
                    LoadBf16(d, block.lows() + first));
}

// Keys have a few large channels, so each channel gets the range of its own extremes.
void EncodeKeys(const Bf16* keys, int64_t stride, int tokens, PageBlock block) {
  const Channels d;
  constexpr float kStepOfRange = 1.004F / 255;  // with room for its rounding to bf16
  for (int first = 0; first < block.head_dim; first += hn::Lanes(d)) {
    auto low = LoadBf16(d, keys + first);
    auto high = low;
    for (int token = 1; token < tokens; ++token) {
      const auto key = LoadBf16(d, keys + token * stride + first);
      low = hn::Min(low, key);
      high = hn::Max(high, key);
    }
    StoreBf16(d, low, block.lows() + first);
    StoreBf16(d, hn::MulAdd(hn::Sub(high, low), hn::Set(d, kStepOfRange), hn::Set(d, 1e-20F)),
              block.steps() + first);
    const auto inverse = hn::Div(hn::Set(d, 1.0F), LoadBf16(d, block.steps() + first));
    for (int token = 0; token < tokens; ++token) {
      const auto above = hn::Sub(LoadBf16(d, keys + token * stride + first), low);
      StoreCodes(d, hn::Mul(above, inverse), block.Key(token) + first);
    }
  }
  for (int token = 0; token < tokens; ++token) {
    for (int word = 0; word < block.head_dim / kWordCodes; ++word) {
      uint64_t codes = 0;
      std::memcpy(&codes, block.Key(token) + word * kWordCodes, sizeof codes);
      codes = codes >> 4 & 0x0f0f0f0f0f0f0f0f;
      codes = (codes | codes >> 4) & 0x00ff00ff00ff00ff;
      codes = (codes | codes >> 8) & 0x0000ffff0000ffff;
      block.scan_words()[word * kPageTokens + token] = codes | codes >> 16;
    }
  }
}

void EncodeValues(const Bf16* values, int64_t stride, int tokens, PageBlock block) {
  const Channels d;
  const int lanes = hn::Lanes(d);
  for (int token = 0; token < tokens; ++token) {
    const Bf16* value = values + token * stride;
    auto peak = hn::Set(d, 1e-20F);
    for (int first = 0; first < block.head_dim; first += lanes)
      peak = hn::Max(peak, hn::Abs(LoadBf16(d, value + first)));
    const float step = block.value_steps()[token] = hn::GetLane(hn::MaxOfLanes(d, peak)) / 127;
    const auto inverse = hn::Set(d, 1 / step);
    for (int first = 0; first < block.head_dim; first += lanes)
      StoreCodes(d, hn::Mul(LoadBf16(d, value + first), inverse), block.Value(token) + first);
  }
  for (int first = 0; first < block.head_dim; first += lanes) {
    auto sum = hn::Zero(d);
    for (int token = 0; token < tokens; ++token)
      sum = hn::Add(sum, LoadBf16(d, values + token * stride + first));
    StoreBf16(d, hn::Mul(sum, hn::Set(d, 1.0F / tokens)), block.mean_value() + first);
  }
}

void EncodeBlock(const Bf16* keys, const Bf16* values, int64_t stride, int tokens,
                 PageBlock block) {
  if (tokens < kPageTokens) std::memset(block.data, 0, PageBlock::Bytes(block.head_dim));
  EncodeKeys(keys, stride, tokens, block);
  EncodeValues(values, stride, tokens, block);
}

void DecodeToken(PageBlock block, int token, Bf16* key, Bf16* value) {
  const float step = block.value_steps()[token];
  ForEach(block.head_dim, [=](auto d, int i) HWY_ATTR {
    StoreBf16(d, LoadKey(d, block, token, i), key + i);
    StoreBf16(d, hn::Mul(LoadCodes(d, block.Value(token) + i), hn::Set(d, step)), value + i);
  });
}

// A code is masked out of its word but not shifted down, and its factor makes up for that. The last
// one would reach the sign.
constexpr float kCodeFactors[kWordCodes] = {0x1p0F,   0x1p-4F,  0x1p-8F,  0x1p-12F,
                                            0x1p-16F, 0x1p-20F, 0x1p-24F, 0x1p0F};

// Takes the channels' lows and steps into the queries once, and then multiplies bare codes.
template <int kHeads>
void ScanHeads(PageBlock block, const float* queries, float* scores, int64_t stride) {
  const int dim = block.head_dim;
  thread_local std::vector<float> memory;
  if (memory.size() < kHeads * dim) memory.resize(kHeads * dim);
  float* const factors = memory.data();
  float bases[kHeads];
  const Channels c;
  for (int head = 0; head < kHeads; ++head) {
    auto base = hn::Zero(c);
    for (int i = 0; i < dim; i += hn::Lanes(c)) {
      const auto query = hn::LoadU(c, queries + head * dim + i);
      const auto step = LoadBf16(c, block.steps() + i);
      const auto middle =
          hn::MulAdd(step, hn::Set(c, PageBlock::kScanMiddle), LoadBf16(c, block.lows() + i));
      base = hn::MulAdd(query, middle, base);
      const auto unit =
          hn::Mul(hn::LoadU(c, kCodeFactors + i % kWordCodes), hn::Set(c, PageBlock::kScanStep));
      hn::StoreU(hn::Mul(hn::Mul(query, step), unit), c, factors + head * dim + i);
    }
    bases[head] = hn::GetLane(hn::SumOfLanes(c, base));
  }

  const Wide d;
  const hn::RebindToUnsigned<Wide> du;
  const int lanes = hn::Lanes(d);
  // Vectors of 16 floats come with 32 registers.
  constexpr int kVectors = hn::MaxLanes(Wide()) == kMostLanes ? 4 : 2;
  for (int token = 0; token < kPageTokens; token += kVectors * lanes) {
    hn::Vec<Wide> sums[kHeads * kVectors];
#pragma GCC unroll 16
    for (int i = 0; i < kHeads * kVectors; ++i) sums[i] = hn::Set(d, bases[i / kVectors]);
    const uint32_t* words = block.scan_words() + token;
    for (int first = 0; first < dim; first += kWordCodes, words += kPageTokens) {
#pragma GCC unroll 32
      for (int i = 0; i < kWordCodes * kVectors; ++i) {
        const int code = i / kVectors;
        const auto word = hn::LoadU(du, words + i % kVectors * lanes);
        const auto bits = code + 1 < kWordCodes ? hn::And(word, hn::Set(du, 0xfU << 4 * code))
                                                : hn::ShiftRight<28>(word);
        const auto level = hn::ConvertTo(d, hn::BitCast(hn::RebindToSigned<Wide>(), bits));
#pragma GCC unroll 4
        for (int head = 0; head < kHeads; ++head) {
          auto& sum = sums[head * kVectors + i % kVectors];
          sum = hn::MulAdd(level, hn::Set(d, factors[head * dim + first + code]), sum);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kHeads * kVectors; ++i)
      hn::StoreU(sums[i], d, scores + i / kVectors * stride + token + i % kVectors * lanes);
  }
}

void ScanBlock(PageBlock block, const float* queries, int heads, float* scores, int64_t stride) {
  constexpr void (*kByHeads[kScanHeads])(PageBlock, const float*, float*, int64_t) = {
      ScanHeads<1>, ScanHeads<2>, ScanHeads<3>, ScanHeads<4>};
  kByHeads[heads - 1](block, queries, scores, stride);
}

float Weigh(float* scores, uint64_t tokens, float log2_sum) {
  const Wide d;
  const hn::RebindToUnsigned<Wide> du;
  const auto own_bit = hn::Shl(hn::Set(du, 1), hn::Iota(du, 0));
  auto sum = hn::Zero(d);
  for (int token = 0; token < kPageTokens; token += hn::Lanes(d)) {
    const auto is_read = hn::TestBit(hn::Set(du, static_cast<uint32_t>(tokens >> token)), own_bit);
    const auto exponent = hn::Min(hn::Sub(hn::LoadU(d, scores + token), hn::Set(d, log2_sum)),
                                  hn::Set(d, ScanPagesOp::kMostLog2Weight));
    // Far from the denormal numbers, which are slow.
    const auto weight = hn::IfThenElseZero(hn::RebindMask(d, is_read),
                                           Exp2(d, hn::Max(exponent, hn::Set(d, -60.0F))));
    hn::StoreU(weight, d, scores + token);
    sum = hn::Add(sum, weight);
  }
  return hn::GetLane(hn::SumOfLanes(d, sum));
}

uint64_t Pick(const float* weights, float least, float* rest) {
  const Wide d;
  uint64_t tokens = 0;
  auto sum = hn::Zero(d);
  for (int token = 0; token < kPageTokens; token += hn::Lanes(d)) {
    const auto weight = hn::LoadU(d, weights + token);
    const auto is_picked = hn::Gt(weight, hn::Set(d, least));
    uint64_t bits = 0;
    hn::StoreMaskBits(d, is_picked, reinterpret_cast<uint8_t*>(&bits));
    tokens |= bits << token;
    sum = hn::Add(sum, hn::IfThenZeroElse(is_picked, weight));
  }
  *rest = hn::GetLane(hn::SumOfLanes(d, sum));
  return tokens;
}

template <typename D>
float FetchWith(PageBlock block, int token, const float* query, float log2_sum, float* sum) {
  const D d;
  auto dot = hn::Zero(d);
  for (int i = 0; i < block.head_dim; i += hn::Lanes(d))
    dot = hn::MulAdd(hn::LoadU(d, query + i), LoadKey(d, block, token, i), dot);
  const auto weight = Exp2(d, hn::Min(hn::Sub(hn::SumOfLanes(d, dot), hn::Set(d, log2_sum)),
                                      hn::Set(d, ScanPagesOp::kMostLog2Weight)));
  const auto factor = hn::Mul(weight, hn::Set(d, block.value_steps()[token]));
  for (int i = 0; i < block.head_dim; i += hn::Lanes(d)) {
    hn::StoreU(hn::MulAdd(LoadCodes(d, block.Value(token) + i), factor, hn::LoadU(d, sum + i)), d,
               sum + i);
  }
  return hn::GetLane(weight);
}

float Fetch(PageBlock block, int token, const float* query, float log2_sum, float* sum) {
  const auto fetch = block.head_dim % kMostLanes == 0 ? FetchWith<Wide> : FetchWith<Channels>;
  return fetch(block, token, query, log2_sum, sum);
}

PageMath MakePageMath() { return {EncodeBlock, DecodeToken, ScanBlock, Weigh, Pick, Fetch}; }

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(MakePageMath);

const PageMath& PageLoops() {
  static const PageMath math = HWY_DYNAMIC_DISPATCH(MakePageMath)();
  return math;
}

}  // namespace memshift::cpu
#endif
