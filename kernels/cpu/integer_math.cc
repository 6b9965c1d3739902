#include "kernels/cpu/integer_math.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/integer_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/panel_lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

constexpr int kQuad = 4;  // codes in a lane
constexpr int kUnitQuads = kCodeUnit / kQuad;
// As many rows as have their sums, whole and scaled, in registers.
constexpr int kTileRows = hn::MaxLanes(Wide()) == kMostLanes ? 6 : 3;

void RoundRow(const Bf16* in, const CodedMatrix& matrix, RoundedInputs* out) {
  const Wide d;
  const int count = RoundedInputs::CountOf(matrix.coding);
  for (const Bf16* end = in + matrix.inputs; in < end; in += count, ++out) {
    auto peak = hn::Set(d, 1e-30F);
    for (int i = 0; i < count; i += hn::Lanes(d))
      peak = hn::Max(peak, hn::Abs(LoadBf16(d, in + i)));
    const auto scale = hn::Mul(hn::MaxOfLanes(d, peak), hn::Set(d, 1.0F / 127));
    const auto inverse = hn::Div(hn::Set(d, 1.0F), scale);
    auto total = hn::Zero(d);
    for (int i = 0; i < count; i += hn::Lanes(d)) {
      const auto level = hn::Round(hn::Mul(LoadBf16(d, in + i), inverse));
      StoreCodes(d, level, out->codes + i);
      total = hn::Add(total, level);
    }
    // An input that is not a number reaches the sum, and so every output.
    const float sum = hn::GetLane(hn::SumOfLanes(d, total));
    out->scale = hn::GetLane(scale) + 0 * sum;
    out->start = matrix.coding.has_minima || std::isnan(sum)
                     ? 0
                     : -matrix.coding.middle * static_cast<int>(sum);
    out->sum = out->scale * sum;
    for (int first = 0; matrix.coding.bits == 4 && first < count; first += 2 * kQuad) {
      int8_t* c = out->codes + first;
      const int8_t sorted[] = {c[0], c[2], c[4], c[6], c[1], c[3], c[5], c[7]};
      std::memcpy(c, sorted, sizeof sorted);
    }
  }
}

// Four codes of a unit in each lane, a byte for each, in the order of RoundedInputs.
template <int kBits>
HWY_INLINE hn::Vec<Integers> LoadQuad(const uint32_t* words, int width, int quad) {
  const hn::RebindToUnsigned<Wide> du;
  const int shift = kBits == 4 ? quad % 2 * 4 : quad * kQuad * kBits % 32;
  words += quad * kQuad * kBits / 32 * width;
  auto codes = hn::LoadU(du, words);
  if (shift > 0) codes = hn::ShiftRightSame(codes, shift);
  if constexpr (kBits == 5 || kBits == 6) {
    if (shift + kQuad * kBits > 32)
      codes = hn::Or(codes, hn::ShiftLeftSame(hn::LoadU(du, words + width), 32 - shift));
    // The last two move to the upper half, and then the second of each half to its upper byte.
    const auto spread = [&](uint32_t stays, int by) HWY_ATTR {
      return hn::OrAnd(hn::AndNot(hn::Set(du, stays), hn::ShiftLeftSame(codes, by)), codes,
                       hn::Set(du, stays));
    };
    codes = spread(0x0000ffff, 16 - 2 * kBits);
    codes = spread(0x00ff00ff, 8 - kBits);
  }
  if constexpr (kBits < 8) codes = hn::And(codes, hn::Set(du, 0x01010101U * ((1 << kBits) - 1)));
  return hn::BitCast(Integers(), codes);
}

// A panel's codes, with the scales and offsets of Steps for each RoundedInputs.
struct IntegerPanel {
  const uint32_t* words;
  const float* scales;  // [inputs / count, scale or offset, width]
  int inputs;
  bool has_minima;
};

// Without VNNI, two products of whole bytes can overflow 16 bits. So a code of 8 bits loses its
// middle, and gives its sign to the input.
template <bool kVnni, bool kSigned>
HWY_INLINE void AddQuad(hn::Vec<Integers> codes, int32_t inputs, hn::Vec<Integers>& sum) {
#if HWY_TARGET == HWY_AVX2
  if constexpr (kSigned) {
    const __m256i levels = _mm256_xor_si256(codes.raw, _mm256_set1_epi8(INT8_MIN));
    const __m256i pairs = _mm256_maddubs_epi16(_mm256_abs_epi8(levels),
                                               _mm256_sign_epi8(_mm256_set1_epi32(inputs), levels));
    sum = hn::Add(sum, {_mm256_madd_epi16(pairs, _mm256_set1_epi16(1))});
    return;
  }
#endif
  AddProducts<kVnni>(codes, inputs, sum);
}

template <int kBits, int kCount, int kRows, bool kVnni, bool kSigned>
void MultiplyTile(IntegerPanel panel, const RoundedInputs* in, const PanelOut& out, int row) {
  const Wide d;
  const int lanes = hn::Lanes(d);
  const int64_t stride = panel.inputs / kCount;
  in += row * stride;
  Floats totals[2 * kRows];
#pragma GCC unroll 12
  for (Floats& total : totals) total = hn::Zero(d);
  for (int first = 0; first < panel.inputs; first += kCodeUnit, panel.words += kBits * 2 * lanes) {
    // A lone row reads straight from memory.
    for (int i = 0; kRows == 1 && i < kBits * 2 * lanes; i += 16)
      __builtin_prefetch(panel.words + 1024 + i);
#pragma GCC unroll 2
    for (int part = 0; part < kCodeUnit; part += kCount, ++in, panel.scales += 4 * lanes) {
      hn::Vec<Integers> sums[2 * kRows];
#pragma GCC unroll 12
      for (int i = 0; i < 2 * kRows; ++i)
        sums[i] = hn::Set(Integers(), kSigned ? 0 : in[i / 2 * stride].start);
#pragma GCC unroll 8
      for (int quad = 0; quad < kCount / kQuad; ++quad) {
        const auto even = LoadQuad<kBits>(panel.words, 2 * lanes, part / kQuad + quad);
        const auto odd = LoadQuad<kBits>(panel.words + lanes, 2 * lanes, part / kQuad + quad);
#pragma GCC unroll 6
        for (int r = 0; r < kRows; ++r) {
          int32_t four = 0;
          std::memcpy(&four, in[r * stride].codes + quad * kQuad, sizeof four);
          AddQuad<kVnni, kSigned>(even, four, sums[2 * r]);
          AddQuad<kVnni, kSigned>(odd, four, sums[2 * r + 1]);
        }
      }
#pragma GCC unroll 12
      for (int i = 0; i < 2 * kRows; ++i) {
        const auto scale = hn::Mul(hn::LoadU(d, panel.scales + i % 2 * lanes),
                                   hn::Set(d, in[i / 2 * stride].scale));
        totals[i] = hn::MulAdd(hn::ConvertTo(d, sums[i]), scale, totals[i]);
      }
      if (!panel.has_minima) continue;
#pragma GCC unroll 12
      for (int i = 0; i < 2 * kRows; ++i) {
        totals[i] = hn::NegMulAdd(hn::LoadU(d, panel.scales + (2 + i % 2) * lanes),
                                  hn::Set(d, in[i / 2 * stride].sum), totals[i]);
      }
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) StorePanelRow(totals[2 * r], totals[2 * r + 1], out, row + r);
}

template <typename T>
T* Scratch(size_t count) {
  thread_local hwy::AlignedFreeUniquePtr<T[]> memory;
  thread_local size_t size = 0;
  if (count > size) memory = hwy::AllocateAligned<T>(size = count);
  return memory.get();
}

IntegerPanel ReadPanel(const CodedMatrix& matrix, const std::byte* panel, int count) {
  const Wide d;
  const int lanes = hn::Lanes(d);
  float* const scales = Scratch<float>(matrix.inputs / count * 4 * lanes);
  Steps steps(matrix, panel);
  float* next = scales;
  for (int first = 0; first < matrix.inputs; first += count, next += 4 * lanes) {
    steps.MoveTo(first);
    for (int side = 0; side < 2; ++side) {
      hn::Store(steps.scales[side], d, next + side * lanes);
      if (matrix.coding.has_minima) hn::Store(steps.offsets[side], d, next + (2 + side) * lanes);
    }
  }
  return {reinterpret_cast<const uint32_t*>(panel + matrix.layout.codes), scales, matrix.inputs,
          matrix.coding.has_minima};
}

// Gives the panel codes of 8 bits.
template <int kBits>
void Unpack(IntegerPanel& panel) {
  const int width = 2 * hn::Lanes(Wide());
  auto* const bytes = Scratch<int32_t>(panel.inputs / kQuad * width);
  int32_t* next = bytes;
  for (int first = 0; first < panel.inputs; first += kCodeUnit, panel.words += kBits * width) {
#pragma GCC unroll 16
    for (int i = 0; i < 2 * kUnitQuads; ++i, next += width / 2)
      hn::Store(LoadQuad<kBits>(panel.words + i % 2 * width / 2, width, i / 2), Integers(), next);
  }
  panel.words = reinterpret_cast<const uint32_t*>(bytes);
}

template <int kBits, int kCount, bool kVnni>
void MultiplyIntegers(const CodedMatrix& matrix, const std::byte* data, const RoundedInputs* in,
                      int rows, const PanelOut& out) {
  constexpr bool kSigned = kBits == 8 && !kVnni;
  IntegerPanel panel = ReadPanel(matrix, data, kCount);
  if (rows == 1) return MultiplyTile<kBits, kCount, 1, kVnni, kSigned>(panel, in, out, 0);
  if constexpr (kBits < 8) Unpack<kBits>(panel);
  constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{MultiplyTile<8, kCount, kLess + 1, kVnni, kSigned>...};
  }(std::make_integer_sequence<int, kTileRows>());
  for (int row = 0; row < rows; row += kTileRows)
    kByRows[std::min(kTileRows, rows - row) - 1](panel, in, out, row);
}

// The codings are those that a model's loader makes.
template <bool kVnni>
IntegerMath FindWith(const Coding& coding) {
  const bool is_short = RoundedInputs::CountOf(coding) == kLeastGroup;
  if (coding.bits == 4 && !is_short) return {RoundRow, MultiplyIntegers<4, kCodeUnit, kVnni>};
  if (coding.bits == 5 && !is_short) return {RoundRow, MultiplyIntegers<5, kCodeUnit, kVnni>};
  if (coding.bits == 6 && is_short) return {RoundRow, MultiplyIntegers<6, kLeastGroup, kVnni>};
  const bool takes_bytes =
      kVnni || (HWY_TARGET == HWY_AVX2 && coding.middle == 128 && !coding.has_minima);
  if (coding.bits == 8 && !is_short && takes_bytes)
    return {RoundRow, MultiplyIntegers<8, kCodeUnit, kVnni>};
  return {};
}

IntegerMath FindIntegerLoops([[maybe_unused]] const Coding& coding) {
#if HWY_TARGET == HWY_AVX3
  return HasVnni() ? FindWith<true>(coding) : FindWith<false>(coding);
#elif HWY_TARGET == HWY_AVX2
  return FindWith<false>(coding);
#else
  return {};
#endif
}

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(FindIntegerLoops);

IntegerMath IntegerLoops(const Coding& coding) {
  return coding.rounds_inputs ? HWY_DYNAMIC_DISPATCH(FindIntegerLoops)(coding) : IntegerMath{};
}

}  // namespace memshift::cpu
#endif
