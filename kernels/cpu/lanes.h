// What the SIMD routines share. Highway includes it once for each instruction set, and flips the
// toggle in between.
#if defined(MEMSHIFT_LANES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MEMSHIFT_LANES_H
#undef MEMSHIFT_LANES_H
#else
#define MEMSHIFT_LANES_H
#endif

#include <hwy/highway.h>

#include "kernels/cpu/vector_math.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

using Wide = hn::CappedTag<float, kMostLanes>;
using Integers = hn::RebindToSigned<Wide>;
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

template <typename D, typename Code>
HWY_INLINE void StoreCodes(D, hn::Vec<D> levels, Code* codes) {
  const hn::Rebind<Code, D> bytes;
  hn::StoreU(hn::DemoteTo(bytes, hn::NearestInt(levels)), bytes, codes);
}

HWY_INLINE bool HasVnni() {
#if HWY_TARGET == HWY_AVX3
  return __builtin_cpu_supports("avx512vnni");
#else
  return false;
#endif
}

// Adds to each lane the products of its four unsigned bytes and the four signed `factors`. Without
// VNNI the unsigned ones must be below 128.
template <bool kVnni>
HWY_INLINE void AddProducts(hn::Vec<Integers> codes, int32_t factors, hn::Vec<Integers>& sum) {
  const Integers d;
#if HWY_TARGET == HWY_AVX3
  if constexpr (kVnni) {  // which Highway's target does not have
    // Given an array's element itself, the compiler would keep the whole array in memory.
    __m512i raw = sum.raw;
    asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(codes.raw), "v"(hn::Set(d, factors).raw));
    sum = {raw};
  } else {
    const __m512i pairs = _mm512_maddubs_epi16(codes.raw, hn::Set(d, factors).raw);
    sum = hn::Add(sum, {_mm512_madd_epi16(pairs, _mm512_set1_epi16(1))});
  }
#elif HWY_TARGET == HWY_AVX2
  const __m256i pairs = _mm256_maddubs_epi16(codes.raw, hn::Set(d, factors).raw);
  sum = hn::Add(sum, {_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))});
#else
  for (int shift = 0; shift < 32; shift += 8) {
    const auto code = hn::And(hn::ShiftRightSame(codes, shift), hn::Set(d, 0xff));
    sum = hn::Add(sum, hn::Mul(code, hn::Set(d, static_cast<int8_t>(factors >> shift))));
  }
#endif
}

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
