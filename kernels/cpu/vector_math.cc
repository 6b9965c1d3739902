#include "kernels/cpu/vector_math.h"

#include <algorithm>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/vector_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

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

void AddScaled(const Bf16* in, float scale, int count, float* sum) {
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    hn::StoreU(hn::MulAdd(hn::Set(d, scale), LoadBf16(d, in + i), hn::LoadU(d, sum + i)), d,
               sum + i);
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

void Activate(Activation activation, const Bf16* gate, const Bf16* up, int count, Bf16* out) {
  ForEach(count, [=](auto d, int i) HWY_ATTR {
    auto x = LoadBf16(d, gate + i);
    auto factor = LoadBf16(d, up + i);
    auto logit = x;
    if (activation == Activation::kGelu) {
      logit = hn::Mul(x, hn::MulAdd(hn::Mul(x, x), hn::Set(d, ActivateOp::kGeluBend),
                                    hn::Set(d, ActivateOp::kGeluSlope)));
    } else if (activation == Activation::kClampedSilu) {
      const auto most = hn::Set(d, ActivateOp::kClamp);
      x = hn::Min(x, most);
      logit = hn::Mul(x, hn::Set(d, ActivateOp::kClampedSlope));
      factor = hn::Add(hn::Max(hn::Min(factor, most), hn::Neg(most)), hn::Set(d, 1.0F));
    }
    const auto decay =
        Exp2(d, hn::Min(hn::Mul(logit, hn::Set(d, -1.44269504F)), hn::Set(d, 100.0F)));
    StoreBf16(d, hn::Mul(hn::Div(x, hn::Add(decay, hn::Set(d, 1.0F))), factor), out + i);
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

VectorMath MakeMath() {
  return {Widen,   Narrow,   AddRow, AddScaled,   SubtractFrom, Decode,
          RmsNorm, Activate, Rotate, ShiftRotate, Interleave,   SoftmaxRow};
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
