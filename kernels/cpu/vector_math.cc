#include "kernels/cpu/vector_math.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::CappedTag<float, kColumnStep>;
using Single = hn::CappedTag<float, 1>;

// Calls body(tag, index) over whole vectors, then over the remaining elements.
template <typename Body>
HWY_INLINE void ForEach(int count, const Body& body) {
  const int lanes = hn::Lanes(Wide());
  int i = 0;
  for (; i + lanes <= count; i += lanes) body(Wide(), i);
  for (; i < count; ++i) body(Single(), i);
}

template <typename D>
HWY_INLINE auto LoadBits(D, const Bf16* in) {
  return hn::PromoteTo(hn::RebindToUnsigned<D>(),
                       hn::LoadU(hn::Rebind<uint16_t, D>(), reinterpret_cast<const uint16_t*>(in)));
}

template <typename D>
HWY_INLINE hn::Vec<D> LoadBf16(D d, const Bf16* in) {
  return hn::BitCast(d, hn::ShiftLeft<16>(LoadBits(d, in)));
}

// Highway's own demotion truncates; this rounds as ToBf16 does.
template <typename D>
HWY_INLINE void StoreBf16(D, hn::Vec<D> value, Bf16* out) {
  const hn::RebindToUnsigned<D> du;
  const hn::Rebind<uint16_t, D> d16;
  const auto bits = hn::BitCast(du, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(du, 0x7fff)), odd));
  hn::StoreU(hn::DemoteTo(d16, hn::BitCast(hn::RebindToSigned<D>(), rounded)), d16,
             reinterpret_cast<uint16_t*>(out));
}

// 2^x for x <= 127, within 6e-5. Exactly 1 at 0 and exactly 0 from -127 down, so that masked keys
// leave a row's result untouched.
template <typename D>
HWY_INLINE hn::Vec<D> Exp2(D d, hn::Vec<D> x) {
  x = hn::Max(x, hn::Set(d, -127.0F));
  // Adding 1.5 * 2^23 leaves the nearest integer, here with the exponent's bias, in the low bits.
  const auto magic = hn::Set(d, 12582912.0F + 127.0F);
  const auto shifted = hn::Add(x, magic);
  const auto fraction = hn::Sub(x, hn::Sub(shifted, magic));
  auto series = hn::MulAdd(hn::Set(d, 0.00961813F), fraction, hn::Set(d, 0.05583828F));
  series = hn::MulAdd(series, fraction, hn::Set(d, 0.24022651F));
  series = hn::MulAdd(series, fraction, hn::Set(d, 0.69313673F));
  series = hn::MulAdd(series, fraction, hn::Set(d, 1.0F));
  const auto power = hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<D>(), shifted));
  return hn::Mul(series, hn::BitCast(d, power));
}

// The sum of the squares of term(tag, index).
template <typename Term>
HWY_INLINE float SumSquares(int count, const Term& term) {
  const Wide d;
  const int lanes = hn::Lanes(d);
  auto sums = hn::Zero(d);
  int i = 0;
  for (; i + lanes <= count; i += lanes) {
    const auto value = term(d, i);
    sums = hn::MulAdd(value, value, sums);
  }
  float total = hn::GetLane(hn::SumOfLanes(d, sums));
  for (; i < count; ++i) {
    const float value = hn::GetLane(term(Single(), i));
    total += value * value;
  }
  return total;
}

void Widen(const Bf16* in, int count, float* out) {
  ForEach(count, [=](auto d, int i) HWY_ATTR { hn::StoreU(LoadBf16(d, in + i), d, out + i); });
}

void Narrow(const float* in, int count, Bf16* out) {
  ForEach(count, [=](auto d, int i) HWY_ATTR { StoreBf16(d, hn::LoadU(d, in + i), out + i); });
}

void AddRow(const Bf16* in, int count, float* sum) {
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    hn::StoreU(hn::Add(hn::LoadU(d, sum + i), LoadBf16(d, in + i)), d, sum + i);
  });
}

float AddResidual(const Bf16* fresh, const Bf16* stored, int count, float* sum) {
  return SumSquares(count, [=](auto d, int i) HWY_ATTR {
    const auto residual = hn::Sub(LoadBf16(d, fresh + i), LoadBf16(d, stored + i));
    hn::StoreU(hn::Add(hn::LoadU(d, sum + i), residual), d, sum + i);
    return residual;
  });
}

void RmsNorm(const float* in, const Bf16* weight, float epsilon, int count, Bf16* out) {
  const float squares =
      SumSquares(count, [=](auto d, int i) HWY_ATTR { return hn::LoadU(d, in + i); });
  const float scale = 1.0F / std::sqrt(squares / count + epsilon);
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    const auto normed = hn::Mul(hn::LoadU(d, in + i), hn::Set(d, scale));
    StoreBf16(d, hn::Mul(normed, LoadBf16(d, weight + i)), out + i);
  });
}

void SwiGlu(const Bf16* gate, const Bf16* up, int count, Bf16* out) {
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    const auto x = LoadBf16(d, gate + i);
    const auto decay = Exp2(d, hn::Min(hn::Mul(x, hn::Set(d, -1.44269504F)), hn::Set(d, 100.0F)));
    const auto silu = hn::Div(x, hn::Add(decay, hn::Set(d, 1.0F)));
    StoreBf16(d, hn::Mul(silu, LoadBf16(d, up + i)), out + i);
  });
}

void ShiftRotate(const Bf16* in, const float* offset, float weight, const float* rope, int head_dim,
                 Bf16* out) {
  const int half = head_dim / 2;
  ForEach(half, [=](auto d, int i) HWY_ATTR {
    auto low = LoadBf16(d, in + i);
    auto high = LoadBf16(d, in + half + i);
    if (offset != nullptr) {
      low = hn::MulAdd(hn::Set(d, weight), hn::LoadU(d, offset + i), low);
      high = hn::MulAdd(hn::Set(d, weight), hn::LoadU(d, offset + half + i), high);
    }
    if (rope != nullptr) {
      const auto cosine = hn::LoadU(d, rope + i);
      const auto sine = hn::LoadU(d, rope + half + i);
      const auto rotated = hn::NegMulAdd(high, sine, hn::Mul(low, cosine));
      high = hn::MulAdd(low, sine, hn::Mul(high, cosine));
      low = rotated;
    }
    StoreBf16(d, low, out + i);
    StoreBf16(d, high, out + half + i);
  });
}

void Interleave(const Bf16* even, const Bf16* odd, int count, uint32_t* out) {
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    hn::StoreU(hn::Or(LoadBits(d, even + i), hn::ShiftLeft<16>(LoadBits(d, odd + i))),
               hn::RebindToUnsigned<decltype(d)>(), out + i);
  });
}

void Softmax(const SoftmaxStep& arguments) {
  const SoftmaxStep step = arguments;  // A local copy cannot alias the stores.
  const Wide d;
  const hn::RebindToSigned<Wide> di;
  const hn::RebindToUnsigned<Wide> du;
  const auto scale = hn::Set(d, step.scale);
  for (int column = 0; column < step.columns; column += hn::Lanes(d)) {
    const auto at = [&](int key) { return key * kBlockColumns + column; };
    if (step.visible != nullptr) {
      const auto visible = hn::LoadU(di, step.visible + column);
      for (int key = 0; key < step.keys; ++key) {
        const auto seen = hn::RebindMask(d, hn::Gt(visible, hn::Set(di, step.first_key + key)));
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

void FloatProduct(const BlockProduct& p) {
  constexpr int kRows = 4;
  const hn::CappedTag<float, kColumnStep / 2> d;
  const int lanes = hn::Lanes(d);
  for (int row = 0; row < p.rows; row += kRows) {
    for (int column = 0; column < p.columns; column += 2 * lanes) {
      float* out = p.out + row * kBlockColumns + column;
      hn::Vec<decltype(d)> sums[kRows][2];
      for (int r = 0; r < kRows; ++r) {
        for (int v = 0; v < 2; ++v) {
          sums[r][v] = p.rescale == nullptr
                           ? hn::Zero(d)
                           : hn::Mul(hn::LoadU(d, out + r * kBlockColumns + v * lanes),
                                     hn::LoadU(d, p.rescale + column + v * lanes));
        }
      }
      const float* left = static_cast<const float*>(p.left) + row * p.row_stride;
      const float* right = static_cast<const float*>(p.right) + column;
      for (int k = 0; k < p.depth; ++k, left += p.depth_stride, right += kBlockColumns) {
        const auto first = hn::LoadU(d, right);
        const auto second = hn::LoadU(d, right + lanes);
        for (int r = 0; r < kRows; ++r) {
          const auto factor = hn::Set(d, left[r * p.row_stride]);
          sums[r][0] = hn::MulAdd(factor, first, sums[r][0]);
          sums[r][1] = hn::MulAdd(factor, second, sums[r][1]);
        }
      }
      for (int r = 0; r < kRows; ++r) {
        for (int v = 0; v < 2; ++v) hn::StoreU(sums[r][v], d, out + r * kBlockColumns + v * lanes);
      }
    }
  }
}

// Keeps kRows rows by two vectors of sums in registers.
template <int kRows>
void PanelRows(const PanelProduct& p, int64_t row) {
  const Wide d;
  const hn::RebindToUnsigned<Wide> du;
  const int lanes = hn::Lanes(d);
  hn::Vec<Wide> sums[kRows][2];
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < 2; ++v) sums[r][v] = hn::LoadU(d, p.bias + v * lanes);
  }
  const float* in = p.in + row * p.in_stride;
  const int64_t stride = p.in_stride;
  const auto* pairs = reinterpret_cast<const uint32_t*>(p.weights);
  for (int k = p.depth; k > 0; --k, ++in, pairs += lanes) {
    __builtin_prefetch(pairs + 512);
    const auto pair = hn::LoadU(du, pairs);
    const auto low = hn::BitCast(d, hn::ShiftLeft<16>(pair));
    const auto high = hn::BitCast(d, hn::And(pair, hn::Set(du, 0xffff0000U)));
#pragma GCC unroll 6
    for (int r = 0; r < kRows; ++r) {
      const auto factor = hn::Set(d, in[r * stride]);
      sums[r][0] = hn::MulAdd(factor, low, sums[r][0]);
      sums[r][1] = hn::MulAdd(factor, high, sums[r][1]);
    }
  }
  float results[kRows][2 * kColumnStep];
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) {
    for (int v = 0; v < 2; ++v) hn::StoreU(sums[r][v], d, results[r] + v * lanes);
  }
  for (int r = 0; r < kRows; ++r) {
    const int64_t at = (row + r) * p.out_stride;
    if (p.narrow_out != nullptr) {
      Narrow(results[r], p.columns, p.narrow_out + at);
    } else {
      std::copy_n(results[r], p.columns, p.wide_out + at);
    }
  }
}

void MultiplyPanel(const PanelProduct& product) {
  constexpr void (*kByRows[])(const PanelProduct&, int64_t) = {
      PanelRows<1>, PanelRows<2>, PanelRows<3>, PanelRows<4>, PanelRows<5>, PanelRows<6>};
  constexpr int kMostRows = std::size(kByRows);
  for (int row = 0; row < product.rows; row += kMostRows) {
    kByRows[std::min(kMostRows, product.rows - row) - 1](product, row);
  }
}

VectorMath MakeMath() {
  return {Widen,  Narrow,      AddRow,     AddResidual, RmsNorm,
          SwiGlu, ShiftRotate, Interleave, Softmax,     FloatProduct, MultiplyPanel, 2 * static_cast<int>(hn::Lanes(Wide()))};
}

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(MakeMath);

const VectorMath& Math() {
  static const VectorMath math = HWY_DYNAMIC_DISPATCH(MakeMath)();
  return math;
}

}  // namespace memshift::cpu
#endif
