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

float SubtractFrom(const Bf16* from, int count, float* values) {
  return SumSquares(count, [=](auto d, int i) HWY_ATTR {
    const auto difference = hn::Sub(LoadBf16(d, from + i), hn::LoadU(d, values + i));
    hn::StoreU(difference, d, values + i);
    return difference;
  });
}

template <int kBits>
void DecodeCodes(const ChunkBlock block, int token, float* out) {
  const hn::CappedTag<float, kCodePack> d;
  const hn::RebindToSigned<decltype(d)> di;
  const auto bytes = [&](const uint8_t* in) HWY_ATTR {
    return hn::PromoteTo(di, hn::LoadU(hn::Rebind<uint8_t, decltype(d)>(), in));
  };
  const uint8_t* codes = block.Codes(token);
  const float step = ToFloat(block.steps()[token]);
  const auto shifts = hn::Mul(hn::Iota(di, 0), hn::Set(di, kBits));
  for (int i = 0; i < block.head_dim; i += hn::Lanes(d)) {
    hn::Vec<decltype(di)> code;
    if constexpr (kBits == 8) {
      code = bytes(codes + i);
    } else {
      const uint8_t* pack = codes + i / kCodePack * kBits;
      uint32_t word = 0;
      for (int byte = 0; byte < kBits; ++byte) word |= uint32_t{pack[byte]} << 8 * byte;
      code = hn::And(hn::Shr(hn::Set(di, word >> i % kCodePack * kBits), shifts),
                     hn::Set(di, (1 << kBits) - 1));
    }
    const auto level =
        hn::MulSub(hn::ConvertTo(d, code), hn::Set(d, step), hn::Set(d, step * block.middle()));
    const auto scale = hn::ConvertTo(d, bytes(block.scales() + i));
    hn::StoreU(hn::MulAdd(level, scale, LoadBf16(d, block.means() + i)), d, out + i);
  }
}

void Decode(const ChunkBlock& block, int token, float* out) {
  switch (block.bits) {
    case 2:
      return DecodeCodes<2>(block, token, out);
    case 3:
      return DecodeCodes<3>(block, token, out);
    case 4:
      return DecodeCodes<4>(block, token, out);
    case 8:
      return DecodeCodes<8>(block, token, out);
    default:
      return Widen(block.PlainRow(token), block.head_dim, out);
  }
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

// Rotates the head whose values are value(tag, index), unless `rope` is null.
template <typename Value>
HWY_INLINE void RotateValues(const Value& value, const float* rope, int head_dim, Bf16* out) {
  const int half = head_dim / 2;
  ForEach(half, [=](auto d, int i) HWY_ATTR {
    auto low = value(d, i);
    auto high = value(d, half + i);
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

void Rotate(const Bf16* in, const float* rope, int head_dim, Bf16* out) {
  RotateValues([=](auto d, int i) HWY_ATTR { return LoadBf16(d, in + i); }, rope, head_dim, out);
}

void ShiftRotate(const float* in, const float* offset, float weight, const float* rope,
                 int head_dim, Bf16* out) {
  const auto shifted = [=](auto d, int i) HWY_ATTR {
    return hn::MulAdd(hn::Set(d, weight), hn::LoadU(d, offset + i), hn::LoadU(d, in + i));
  };
  RotateValues(shifted, rope, head_dim, out);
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

void SoftmaxRow(float* scores, int count) {
  float most = scores[0];
#pragma omp simd reduction(max : most)
  for (int i = 0; i < count; ++i) most = std::max(most, scores[i]);
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    hn::StoreU(Exp2(d, hn::Sub(hn::LoadU(d, scores + i), hn::Set(d, most))), d, scores + i);
  });
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += scores[i];
  for (int i = 0; i < count; ++i) scores[i] /= sum;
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
  if (hn::Lanes(Wide()) < kColumnStep) return ProductTiles<4, 2>(product);
  constexpr void (*kByWidth[])(BlockProduct) = {ProductTiles<8, 1>, ProductTiles<8, 2>,
                                                ProductTiles<8, 3>};
  kByWidth[product.columns / kColumnStep - 1](product);
}

// Keeps kRows rows of sums in registers: a vector of the even columns, and one of the odd.
template <int kRows>
void PanelRows(const PanelProduct& p, int64_t row) {
  const Wide d;
  const hn::RebindToUnsigned<Wide> du;
  hn::Vec<Wide> sums[kRows][2];
  for (int r = 0; r < kRows; ++r) sums[r][0] = sums[r][1] = hn::Zero(d);
  const float* in = p.in + row * p.in_stride;
  const int64_t stride = p.in_stride;
  const auto* pairs = reinterpret_cast<const uint32_t*>(p.weights);
  const int64_t pair_stride = p.weight_stride / 2;
  for (int k = p.depth; k > 0; --k, ++in, pairs += pair_stride) {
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
  for (int r = 0; r < kRows; ++r) hn::StoreInterleaved2(sums[r][0], sums[r][1], d, results[r]);
  for (int r = 0; r < kRows; ++r) {
    const int64_t at = (row + r) * p.out_stride;
    ForEach(p.columns, [&](auto tag, int i) HWY_ATTR {
      const auto value = hn::Add(hn::LoadU(tag, results[r] + i), hn::LoadU(tag, p.bias + i));
      if (p.narrow_out != nullptr) {
        StoreBf16(tag, value, p.narrow_out + at + i);
      } else {
        hn::StoreU(value, tag, p.wide_out + at + i);
      }
    });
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
  return {
      Widen,   Narrow,     AddRow,       SubtractFrom,  Decode,
      RmsNorm, SwiGlu,     Rotate,       ShiftRotate,   Interleave,
      Softmax, SoftmaxRow, FloatProduct, MultiplyPanel, 2 * static_cast<int>(hn::Lanes(Wide()))};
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
