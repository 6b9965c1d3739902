#include "kernels/cpu/integer_math.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#ifdef __aarch64__
#include <sys/auxv.h>
#endif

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
// middle, and gives its sign to the input. On Arm it loses its middle since SDOT takes signed
// bytes.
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
#if HWY_TARGET == HWY_NEON
  if constexpr (kSigned) codes = hn::Xor(codes, hn::Set(Integers(), 0x80808080));
  int32x4_t raw = sum.raw;  // See AddProducts.
  asm(".arch armv8.2-a+crypto+dotprod\nsdot %0.4s, %1.16b, %2.16b"
      : "+w"(raw)
      : "w"(codes.raw), "w"(hn::Set(Integers(), inputs).raw));
  sum = hn::Vec<Integers>(raw);
#else
  AddProducts<kVnni>(codes, inputs, sum);
#endif
}

// Adds one group's sums of the even or the odd outputs to a row's. `scales` are the group's.
HWY_INLINE void AddGroup(hn::Vec<Integers> sums, const RoundedInputs& in, const float* scales,
                         Floats& total) {
  const Wide d;
  total = hn::MulAdd(hn::ConvertTo(d, sums), hn::Mul(hn::LoadU(d, scales), hn::Set(d, in.scale)),
                     total);
}

HWY_INLINE void TakeOffMinima(const RoundedInputs& in, const float* scales, Floats& total) {
  const Wide d;
  total = hn::NegMulAdd(hn::LoadU(d, scales + 2 * hn::Lanes(d)), hn::Set(d, in.sum), total);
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
      for (int i = 0; i < 2 * kRows; ++i)
        AddGroup(sums[i], in[i / 2 * stride], panel.scales + i % 2 * lanes, totals[i]);
      if (!panel.has_minima) continue;
#pragma GCC unroll 12
      for (int i = 0; i < 2 * kRows; ++i)
        TakeOffMinima(in[i / 2 * stride], panel.scales + i % 2 * lanes, totals[i]);
    }
  }
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) StorePanelRow(totals[2 * r], totals[2 * r + 1], out, row + r);
}

// As MultiplyTile, for TileJob::kRows rows and codes of 8 bits.
void MultiplyOnTiles(const IntegerPanel& panel, int count, const RoundedInputs* in,
                     const PanelOut& out, int row, TileSums tiles) {
  constexpr int kGroups = 8;  // whose sums stay in the first cache
  const int lanes = hn::Lanes(Wide());
  const int stride = panel.inputs / count;
  in += int64_t{row} * stride;
  Floats totals[2 * TileJob::kRows];
  for (Floats& total : totals) total = hn::Zero(Wide());
  alignas(64) int32_t sums[kGroups][TileJob::kRows][TileJob::kOutputs];
  for (int first = 0; first < stride; first += kGroups) {
    const int groups = std::min(kGroups, stride - first);
    tiles({in[first].codes, int64_t{sizeof *in} * stride, sizeof *in,
           panel.words + first * count / kQuad * TileJob::kOutputs, sums[0][0], groups, count});
    for (int group = 0; group < groups; ++group) {
#pragma GCC unroll 8
      for (int i = 0; i < 2 * TileJob::kRows; ++i) {
        const RoundedInputs& own = in[i / 2 * stride + first + group];
        const float* scales = panel.scales + (4 * (first + group) + i % 2) * lanes;
        const auto sum = hn::LoadU(Integers(), sums[group][i / 2] + i % 2 * lanes);
        AddGroup(hn::Add(sum, hn::Set(Integers(), own.start)), own, scales, totals[i]);
        if (panel.has_minima) TakeOffMinima(own, scales, totals[i]);
      }
    }
  }
  for (int r = 0; r < TileJob::kRows; ++r)
    StorePanelRow(totals[2 * r], totals[2 * r + 1], out, row + r);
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
                      int rows, const PanelOut& out, TileSums tiles) {
  constexpr bool kSigned = kBits == 8 && !kVnni;
  IntegerPanel panel = ReadPanel(matrix, data, kCount);
  if (rows == 1) return MultiplyTile<kBits, kCount, 1, kVnni, kSigned>(panel, in, out, 0);
  if constexpr (kBits < 8) Unpack<kBits>(panel);
  constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{MultiplyTile<8, kCount, kLess + 1, kVnni, kSigned>...};
  }(std::make_integer_sequence<int, kTileRows>());
  int row = 0;
  for (; kVnni && tiles != nullptr && row + TileJob::kRows <= rows; row += TileJob::kRows)
    MultiplyOnTiles(panel, kCount, in, out, row, tiles);
  for (; row < rows; row += kTileRows)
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
      kVnni || (HWY_TARGET != HWY_AVX3 && coding.middle == 128 && !coding.has_minima);
  if (coding.bits == 8 && !is_short && takes_bytes)
    return {RoundRow, MultiplyIntegers<8, kCodeUnit, kVnni>};
  return {};
}

#if HWY_TARGET == HWY_AVX3
// Every group's sums leave the tiles to be scaled, so it depends on the CPU whether they gain.
TileSums TryAmx() {
  constexpr int kRows = 3 * TileJob::kRows;
  const TileSums tiles = AmxSums();
  if (tiles == nullptr) return nullptr;
  CodedMatrix matrix{.coding = {8, 128, kCodeUnit},
                     .outputs = TileJob::kOutputs,
                     .inputs = 2048,
                     .width = TileJob::kOutputs};
  matrix.layout = PanelLayout::Of(matrix.coding, matrix.inputs, matrix.width);
  std::minstd_rand random;
  std::vector<std::byte> panel(matrix.layout.bytes, std::byte{0x3c});  // Any scale is then normal.
  std::generate_n(&panel[matrix.layout.codes], matrix.inputs * matrix.width,
                  [&] { return static_cast<std::byte>(random()); });
  std::vector<RoundedInputs> in(kRows * matrix.inputs / kCodeUnit, {.scale = 1});
  for (RoundedInputs& group : in) std::ranges::generate(group.codes, std::ref(random));
  const float bias[TileJob::kOutputs] = {};
  std::vector<float> sums[2];
  std::chrono::nanoseconds best[2] = {std::chrono::hours(1), std::chrono::hours(1)};
  for (int round = 0; round < 40; ++round) {
    const int way = round % 2;
    sums[way].resize(kRows * matrix.outputs);
    const auto start = std::chrono::steady_clock::now();
    MultiplyIntegers<8, kCodeUnit, true>(
        matrix, panel.data(), in.data(), kRows,
        {bias, nullptr, sums[way].data(), matrix.outputs, matrix.outputs},
        way == 1 ? tiles : nullptr);
    best[way] = std::min(best[way], std::chrono::steady_clock::now() - start);
  }
  return sums[0] == sums[1] && best[1] < best[0] ? tiles : nullptr;
}
#endif

IntegerMath FindIntegerLoops([[maybe_unused]] const Coding& coding) {
#if HWY_TARGET == HWY_AVX3
  if (!HasVnni()) return FindWith<false>(coding);
  static const TileSums tiles = TryAmx();
  IntegerMath math = FindWith<true>(coding);
  math.tiles = tiles;
  return math;
#elif HWY_TARGET == HWY_AVX2
  return FindWith<false>(coding);
#elif HWY_TARGET == HWY_NEON
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0 ? FindWith<false>(coding) : IntegerMath{};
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
