#include "kernels/cpu/coded_math.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/coded_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/panel_lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

using Words = hn::RebindToUnsigned<Wide>;

// Code k of a unit, as a number, before `middle` is taken off. `words` steps by `width`.
template <int kBits, bool kIsFloat>
HWY_INLINE Floats LevelOf(const uint32_t* words, int width, int k) {
  const Wide d;
  const Words du;
  const int shift = k * kBits % 32;
  words += k * kBits / 32 * width;
  auto code = hn::LoadU(du, words);
  if constexpr (kBits == 16) {
    return hn::BitCast(
        d, shift == 0 ? hn::ShiftLeft<16>(code) : hn::And(code, hn::Set(du, 0xffff0000U)));
  }
  if (shift > 0) code = hn::ShiftRightSame(code, shift);
  if (shift + kBits > 32)
    code = hn::Or(code, hn::ShiftLeftSame(hn::LoadU(du, words + width), 32 - shift));
  const auto size = hn::And(code, hn::Set(du, (1 << (kIsFloat ? kBits - 1 : kBits)) - 1));
  const auto whole = hn::ConvertTo(d, hn::BitCast(Integers(), size));
  if constexpr (!kIsFloat) return whole;
  // Multiplying a float that is itself subnormal would be very slow.
  constexpr int kFraction = kBits == 4 ? 1 : 3;
  const auto normal =
      hn::Add(hn::ShiftLeft<23 - kFraction>(size), hn::Set(du, (kBits == 4 ? 126 : 120) << 23));
  const auto level = hn::IfThenElse(hn::Lt(whole, hn::Set(d, 1 << kFraction)),
                                    hn::Mul(whole, hn::Set(d, kBits == 4 ? 0x1p-1F : 0x1p-9F)),
                                    hn::BitCast(d, normal));
  return hn::CopySignToAbs(level, hn::BitCast(d, hn::ShiftLeft<32 - kBits>(code)));
}

template <int kBits, bool kIsFloat, bool kPairsInputs>
void DecodePanel(const CodedMatrix& matrix, const std::byte* panel, Bf16* out) {
  const Words du;
  const int lanes = hn::Lanes(du);
  const int inputs = matrix.inputs;
  Steps steps(matrix, panel);
  const auto* words = reinterpret_cast<const uint32_t*>(panel + matrix.layout.codes);
  auto* pairs = reinterpret_cast<uint32_t*>(out);
  for (int first = 0; first < inputs; first += kCodeUnit, words += kBits * 2 * lanes) {
#pragma GCC unroll 32
    for (int k = 0; k < kCodeUnit; ++k) {
      if (k % kLeastGroup == 0) steps.MoveTo(first + k);
      const auto rounded = [&](int half) HWY_ATTR {
        const int side = kPairsInputs ? k % 2 : half;
        const int input = kPairsInputs ? k - k % 2 + half : k;
        const Floats level = LevelOf<kBits, kIsFloat>(words + side * lanes, 2 * lanes, input);
        if constexpr (kBits == 16) return hn::BitCast(du, level);
        return hn::Add(hn::BitCast(du, hn::MulSub(level, steps.scales[side], steps.offsets[side])),
                       hn::Set(du, 0x8000));
      };
      hn::StoreU(hn::OrAnd(hn::ShiftRight<16>(rounded(0)), rounded(1), hn::Set(du, 0xffff0000U)),
                 du, pairs + (first + k) * lanes);
    }
  }
}

template <int kBits, bool kIsFloat>
void MultiplyRow(const CodedMatrix& matrix, const std::byte* panel, const float* in,
                 const float* sums, float* out) {
  const Wide d;
  const int lanes = hn::Lanes(d);
  const int inputs = matrix.inputs;
  Steps steps(matrix, panel);
  const auto* words = reinterpret_cast<const uint32_t*>(panel + matrix.layout.codes);
  Floats totals[2] = {hn::Zero(d), hn::Zero(d)};
  for (int first = 0; first < inputs; first += kCodeUnit, words += kBits * 2 * lanes) {
    for (int i = 0; i < kBits * 2 * lanes; i += 16) __builtin_prefetch(words + 1024 + i);
#pragma GCC unroll 2
    for (int half = 0; half < kCodeUnit; half += kLeastGroup) {
      steps.MoveTo(first + half);
      Floats dots[2][2] = {{hn::Zero(d), hn::Zero(d)}, {hn::Zero(d), hn::Zero(d)}};
#pragma GCC unroll 32
      for (int i = 0; i < 2 * kLeastGroup; ++i) {
        const int k = half + i / 2;
        Floats& dot = dots[i % 2][k % 2];
        dot = hn::MulAdd(hn::Set(d, in[first + k]),
                         LevelOf<kBits, kIsFloat>(words + i % 2 * lanes, 2 * lanes, k), dot);
      }
      const Floats sum = hn::Set(d, sums[(first + half) / kLeastGroup]);
#pragma GCC unroll 2
      for (int side = 0; side < 2; ++side) {
        totals[side] = hn::MulAdd(hn::Add(dots[side][0], dots[side][1]), steps.scales[side],
                                  hn::NegMulAdd(sum, steps.offsets[side], totals[side]));
      }
    }
  }
  hn::StoreInterleaved2(totals[0], totals[1], d, out);
}

template <int kBits, bool kIsFloat = false>
constexpr CodedMath kLoops{DecodePanel<kBits, kIsFloat, false>, DecodePanel<kBits, kIsFloat, true>,
                           MultiplyRow<kBits, kIsFloat>};

CodedMath FindCodedLoops(const Coding& coding) {
  if (coding.is_float) return coding.bits == 4 ? kLoops<4, true> : kLoops<8, true>;
  constexpr CodedMath kFromTwoBits[] = {kLoops<2>, kLoops<3>, kLoops<4>, kLoops<5>,
                                        kLoops<6>, {},        kLoops<8>};
  return coding.plain() ? kLoops<16> : kFromTwoBits[coding.bits - 2];
}

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(FindCodedLoops);

CodedMath CodedLoops(const Coding& coding) { return HWY_DYNAMIC_DISPATCH(FindCodedLoops)(coding); }

}  // namespace memshift::cpu
#endif
