#include "kernels/cpu/page_math.h"

#include <algorithm>
#include <array>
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
constexpr uint32_t kLowCodes = 0x0f0f0f0f;
// A head is a whole number of these.
using Channels = hn::CappedTag<float, kWordCodes>;

template <typename D, typename Code>
HWY_INLINE hn::Vec<D> LoadCodes(D d, const Code* codes) {
  const auto bytes = hn::LoadU(hn::Rebind<Code, D>(), codes);
  return hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<D>(), bytes));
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
      uint32_t codes[2];
      std::memcpy(codes, block.Key(token) + word * kWordCodes, sizeof codes);
      block.scan_words()[word * kPageTokens + token] =
          (codes[0] >> 4 & kLowCodes) | (codes[1] & ~kLowCodes);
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

// A query with a page's lows and steps taken in: score = base + unit * (factors . scan codes).
struct CodedQuery {
  float base;
  float unit;
};

template <typename D>
HWY_INLINE CodedQuery CodeQuery(D d, const PageBlock& block, const float* query, int8_t* factors) {
  const auto factor = [&](int i) HWY_ATTR {
    return hn::Mul(hn::LoadU(d, query + i), LoadBf16(d, block.steps() + i));
  };
  auto peak = hn::Set(d, 1e-30F);
  for (int i = 0; i < block.head_dim; i += hn::Lanes(d)) peak = hn::Max(peak, hn::Abs(factor(i)));
  const auto unit = hn::Mul(hn::MaxOfLanes(d, peak), hn::Set(d, 1.0F / 127));
  const auto inverse = hn::Div(hn::Set(d, 1.0F), unit);
  // What rounding takes from a factor is put back at the middle code.
  constexpr float kMiddle = PageBlock::kScanStep * 7.5F;
  auto base = hn::Zero(d);
  for (int i = 0; i < block.head_dim; i += hn::Lanes(d)) {
    const auto exact = factor(i);
    const auto rounded = hn::Round(hn::Mul(exact, inverse));
    StoreCodes(d, rounded, factors + i);
    base = hn::MulAdd(hn::LoadU(d, query + i), LoadBf16(d, block.lows() + i), base);
    base = hn::MulAdd(exact, hn::Set(d, kMiddle + PageBlock::kScanMiddle), base);
    base = hn::MulAdd(hn::Mul(rounded, unit), hn::Set(d, -kMiddle), base);
  }
  return {hn::GetLane(hn::SumOfLanes(d, base)), PageBlock::kScanStep * hn::GetLane(unit)};
}

template <int kHeads, bool kVnni>
void ScanHeads(PageBlock block, const float* queries, int8_t* factors, float* scores,
               int64_t stride) {
  const int dim = block.head_dim;
  CodedQuery coded[kHeads];
#pragma GCC unroll 4
  for (int head = 0; head < kHeads; ++head) {
    // NOLINTBEGIN(bugprone-branch-clone): the two are one type on a narrow target.
    coded[head] = dim % kMostLanes == 0
                      ? CodeQuery(Wide(), block, queries + head * dim, factors + head * dim)
                      : CodeQuery(Channels(), block, queries + head * dim, factors + head * dim);
    // NOLINTEND(bugprone-branch-clone)
  }
  const Wide d;
  const Integers di;
  const int lanes = hn::Lanes(d);
  // Vectors of 16 floats come with 32 registers.
  constexpr int kVectors = hn::MaxLanes(Wide()) == kMostLanes ? 4 : 2;
  for (int token = 0; token < kPageTokens; token += kVectors * lanes) {
    hn::Vec<Integers> sums[kHeads * kVectors];
#pragma GCC unroll 16
    for (auto& sum : sums) sum = hn::Zero(di);
    const auto* words = reinterpret_cast<const int32_t*>(block.scan_words()) + token;
    for (int first = 0; first < dim; first += kWordCodes, words += kPageTokens) {
#pragma GCC unroll 8
      for (int i = 0; i < 2 * kVectors; ++i) {
        const int half = i / kVectors;
        const auto word = hn::LoadU(di, words + i % kVectors * lanes);
        const auto codes =
            hn::And(half == 0 ? word : hn::ShiftRight<4>(word), hn::Set(di, kLowCodes));
#pragma GCC unroll 4
        for (int head = 0; head < kHeads; ++head) {
          int32_t four = 0;
          std::memcpy(&four, factors + head * dim + first + half * sizeof four, sizeof four);
          AddProducts<kVnni>(codes, four, sums[head * kVectors + i % kVectors]);
        }
      }
    }
#pragma GCC unroll 16
    for (int i = 0; i < kHeads * kVectors; ++i) {
      const auto [base, unit] = coded[i / kVectors];
      hn::StoreU(hn::MulAdd(hn::ConvertTo(d, sums[i]), hn::Set(d, unit), hn::Set(d, base)), d,
                 scores + i / kVectors * stride + token + i % kVectors * lanes);
    }
  }
}

template <bool kVnni>
void ScanBlock(PageBlock block, const float* queries, int heads, float* scores, int64_t stride) {
  constexpr std::array kByHeads{ScanHeads<1, kVnni>, ScanHeads<2, kVnni>, ScanHeads<3, kVnni>,
                                ScanHeads<kScanHeads, kVnni>};
  thread_local std::vector<int8_t> factors;
  factors.resize(kScanHeads * block.head_dim);
  kByHeads[heads - 1](block, queries, factors.data(), scores, stride);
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
  // NOLINTNEXTLINE(misc-redundant-expression): the two are one type on a narrow target.
  const auto fetch = block.head_dim % kMostLanes == 0 ? FetchWith<Wide> : FetchWith<Channels>;
  return fetch(block, token, query, log2_sum, sum);
}

PageMath MakePageMath() {
  return {EncodeBlock, DecodeToken, HasVnni() ? ScanBlock<true> : ScanBlock<false>,
          Weigh,       Pick,        Fetch};
}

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
