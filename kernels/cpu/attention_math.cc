#include "kernels/cpu/attention_math.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/attention_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

void Softmax(const SoftmaxStep& arguments) {
  const SoftmaxStep step = arguments;  // A local copy cannot alias the stores.
  const Wide d;
  const hn::RebindToSigned<Wide> di;
  const hn::RebindToUnsigned<Wide> du;
  const auto scale = hn::Set(d, step.scale);
  const auto oldest = hn::Set(di, step.window > 0 ? step.window : INT32_MAX);
  for (int column = 0; column < step.columns; column += hn::Lanes(d)) {
    const auto at = [&](int key) { return key * kBlockColumns + column; };
    if (step.visible != nullptr) {
      const auto visible = hn::LoadU(di, step.visible + column);
      for (int key = 0; key < step.keys; ++key) {
        const auto age = hn::Sub(visible, hn::Set(di, step.first_key + key));
        const auto seen =
            hn::RebindMask(d, hn::AndNot(hn::Gt(age, oldest), hn::Gt(age, hn::Zero(di))));
        float* score = step.scores + at(key);
        hn::StoreU(hn::IfThenElse(seen, hn::LoadU(d, score), hn::Set(d, -1e30F)), d, score);
      }
    }
    const auto old_maximum = hn::LoadU(d, step.maxima + column);
    auto maximum = old_maximum;
    for (int key = 0; key < step.keys; key += 2) {
      maximum = hn::Max(maximum, hn::Max(hn::LoadU(d, step.scores + at(key)),
                                         hn::LoadU(d, step.scores + at(key + 1))));
    }
    const auto rescale = Exp2(d, hn::Mul(hn::Sub(old_maximum, maximum), scale));
    const auto bias = hn::Mul(maximum, scale);
    auto sum = hn::Mul(hn::LoadU(d, step.sums + column), rescale);
    for (int key = 0; key < step.keys; key += 2) {
      const auto even = Exp2(d, hn::MulSub(hn::LoadU(d, step.scores + at(key)), scale, bias));
      const auto odd = Exp2(d, hn::MulSub(hn::LoadU(d, step.scores + at(key + 1)), scale, bias));
      sum = hn::Add(sum, hn::Add(even, odd));
      if (step.pairs == nullptr) {
        hn::StoreU(even, d, step.scores + at(key));
        hn::StoreU(odd, d, step.scores + at(key + 1));
        continue;
      }
      const auto round = hn::Set(du, 0x8000);
      const auto low = hn::ShiftRight<16>(hn::Add(hn::BitCast(du, even), round));
      const auto high = hn::Add(hn::BitCast(du, odd), round);
      hn::StoreU(hn::OrAnd(low, high, hn::Set(du, 0xffff0000U)), du, step.pairs + at(key / 2));
    }
    hn::StoreU(maximum, d, step.maxima + column);
    hn::StoreU(sum, d, step.sums + column);
    hn::StoreU(rescale, d, step.rescale + column);
  }
}

// Two keys at a time, so that enough sums are under way. An odd count repeats its last key, at
// weight 0.
template <int kHeads>
void SpanHeads(const SpanAttention s) {
  const hn::CappedTag<float, 8> d;
  const int lanes = hn::Lanes(d);
  hn::Vec<decltype(d)> sums[kHeads][2];
  const auto each_sum = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 8
    for (int i = 0; i < 2 * kHeads; ++i) visit(sums[i / 2][i % 2], i / 2, i % 2);
  };
  const auto clear = [&](auto& sum, int, int) HWY_ATTR { sum = hn::Zero(d); };
  int64_t rows[kSpanKeys];
  for (int key = 0; key < kSpanKeys; ++key) {
    rows[key] = s.slots[std::min(key, s.count - 1)] * s.stride;
    for (int i = 0; i < s.head_dim; i += 32) __builtin_prefetch(s.keys + rows[key] + i);
  }
  float weights[kHeads][kSpanKeys];
  for (int key = 0; key < s.count; key += 2) {
    each_sum(clear);
    for (int i = 0; i < s.head_dim; i += lanes) {
      __builtin_prefetch(s.values + rows[key + i / 8 % 2] + i);
      each_sum([&](auto& sum, int head, int k) HWY_ATTR {
        sum = hn::MulAdd(hn::LoadU(d, s.queries + head * s.head_dim + i),
                         LoadBf16(d, s.keys + rows[key + k] + i), sum);
      });
    }
    each_sum([&](auto& sum, int head, int k) HWY_ATTR {
      weights[head][key + k] = s.scale * hn::GetLane(hn::SumOfLanes(d, sum));
    });
  }
  for (int head = 0; head < kHeads; ++head) {
    float* scores = weights[head];
    std::fill(scores + s.count, scores + kSpanKeys, -1e30F);
    auto most = hn::LoadU(d, scores);
    for (int key = 0; key < kSpanKeys; key += lanes)
      most = hn::Max(most, hn::LoadU(d, scores + key));
    most = hn::MaxOfLanes(d, most);
    auto total = hn::Zero(d);
    for (int key = 0; key < kSpanKeys; key += lanes) {
      const auto weight = Exp2(d, hn::Sub(hn::LoadU(d, scores + key), most));
      hn::StoreU(weight, d, scores + key);
      total = hn::Add(total, weight);
    }
    s.maxima[head] = hn::GetLane(most);
    s.sums[head] = hn::GetLane(hn::SumOfLanes(d, total));
  }
  for (int i = 0; i < s.head_dim; i += lanes) {
    each_sum(clear);
    for (int key = 0; key < s.count; key += 2) {
      each_sum([&](auto& sum, int head, int k) HWY_ATTR {
        sum = hn::MulAdd(hn::Set(d, weights[head][key + k]),
                         LoadBf16(d, s.values + rows[key + k] + i), sum);
      });
    }
#pragma GCC unroll 4
    for (int head = 0; head < kHeads; ++head)
      hn::StoreU(hn::Add(sums[head][0], sums[head][1]), d, s.out + head * s.head_dim + i);
  }
}

void AttendSpan(const SpanAttention& span) {
  constexpr void (*kByHeads[kSpanHeads])(SpanAttention) = {SpanHeads<1>, SpanHeads<2>, SpanHeads<3>,
                                                           SpanHeads<4>};
  kByHeads[span.heads - 1](span);
}

// Keeps kRows rows by kVectors vectors of sums in registers.
template <int kRows, int kVectors>
void ProductTiles(const BlockProduct p) {
  const Wide d;
  const int lanes = hn::Lanes(d);
  const auto each_sum = [&](const auto& visit) HWY_ATTR {
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) visit(i / kVectors, i % kVectors);
  };
  for (int row = 0; row < p.rows; row += kRows) {
    for (int column = 0; column < p.columns; column += kVectors * lanes) {
      float* out = p.out + row * kBlockColumns + column;
      hn::Vec<Wide> sums[kRows][kVectors];
      each_sum([&](int r, int v) HWY_ATTR {
        sums[r][v] = p.rescale == nullptr
                         ? hn::Zero(d)
                         : hn::Mul(hn::LoadU(d, out + r * kBlockColumns + v * lanes),
                                   hn::LoadU(d, p.rescale + column + v * lanes));
      });
      const float* left = static_cast<const float*>(p.left) + row * p.row_stride;
      const float* right = static_cast<const float*>(p.right) + column;
      for (int k = 0; k < p.depth; ++k, left += p.depth_stride, right += kBlockColumns) {
        each_sum([&](int r, int v) HWY_ATTR {
          sums[r][v] = hn::MulAdd(hn::Set(d, left[r * p.row_stride]),
                                  hn::LoadU(d, right + v * lanes), sums[r][v]);
        });
      }
      each_sum([&](int r, int v)
                   HWY_ATTR { hn::StoreU(sums[r][v], d, out + r * kBlockColumns + v * lanes); });
    }
  }
}

void FloatProduct(const BlockProduct& product) {
  // Vectors as wide as a column step come with 32 registers.
  if (hn::Lanes(Wide()) < kColumnStep) {
    return product.columns == kBlockColumns ? ProductTiles<4, 3>(product)
                                            : ProductTiles<4, 2>(product);
  }
  constexpr void (*kByWidth[])(BlockProduct) = {ProductTiles<8, 1>, ProductTiles<8, 2>,
                                                ProductTiles<8, 3>};
  kByWidth[product.columns / kColumnStep - 1](product);
}

AttentionMath MakeAttentionMath() { return {Softmax, FloatProduct, AttendSpan}; }

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(MakeAttentionMath);

const AttentionMath& AttentionLoops() {
  static const AttentionMath math = HWY_DYNAMIC_DISPATCH(MakeAttentionMath)();
  return math;
}

}  // namespace memshift::cpu
#endif
