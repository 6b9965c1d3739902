#include "kernels/cpu/panel_math.h"

#include <algorithm>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/panel_math.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/panel_lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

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
#pragma GCC unroll 6
  for (int r = 0; r < kRows; ++r) StorePanelRow(sums[r][0], sums[r][1], p.out, row + r);
}

void MultiplyPanel(const PanelProduct& product) {
  constexpr void (*kByRows[])(const PanelProduct&, int64_t) = {
      PanelRows<1>, PanelRows<2>, PanelRows<3>, PanelRows<4>, PanelRows<5>, PanelRows<6>};
  constexpr int kMostRows = std::size(kByRows);
  for (int row = 0; row < product.rows; row += kMostRows) {
    kByRows[std::min(kMostRows, product.rows - row) - 1](product, row);
  }
}

#if HWY_TARGET == HWY_AVX3
// Highway's target does not have this instruction. Given an array's element itself, the compiler
// would keep the whole array in memory.
HWY_INLINE Floats AddPairs(Floats sum, hn::Vec<Integers> left, hn::Vec<Integers> right) {
  __m512 raw = sum.raw;
  asm("vdpbf16ps %2, %1, %0" : "+v"(raw) : "v"(left.raw), "v"(right.raw));
  return {raw};
}

// Asks for `step` bytes from `next` on, for each pair of inputs.
struct ReadAhead {
  const char* next;
  int64_t step;
};

template <int kRows, bool kReadsAhead>
void PairRows(const PairProduct& p, int64_t row, ReadAhead ahead) {
  const Wide d;
  Floats sums[2 * kRows];
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = hn::Zero(d);
  const auto* weights = reinterpret_cast<const int32_t*>(p.weights);
  const Bf16* in = p.in + row * p.in_stride;
  const int64_t stride = p.in_stride;
  for (int k = p.depth; k > 0; k -= 2, in += 2, weights += 2 * kMostLanes) {
    if constexpr (kReadsAhead) {
      __builtin_prefetch(ahead.next, 0, 2);
      __builtin_prefetch(ahead.next + ahead.step / 2, 0, 2);
      ahead.next += ahead.step;
    }
    const auto even = hn::LoadU(Integers(), weights);
    const auto odd = hn::LoadU(Integers(), weights + kMostLanes);
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r) {
      int32_t two = 0;
      std::memcpy(&two, in + r * stride, sizeof two);
      sums[2 * r] = AddPairs(sums[2 * r], even, hn::Set(Integers(), two));
      sums[2 * r + 1] = AddPairs(sums[2 * r + 1], odd, hn::Set(Integers(), two));
    }
  }
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r) StorePanelRow(sums[2 * r], sums[2 * r + 1], p.out, row + r);
}

// Each tile of rows reads its share of the next panel ahead, so that memory works while we
// multiply. A lone tile reads only a little ahead, as the next panel may be another thread's.
template <bool kAhead>
void MultiplyPairs(const PairProduct& product) {
  constexpr void (*kByRows[])(const PairProduct&, int64_t, ReadAhead) = {
      PairRows<1, kAhead>, PairRows<2, kAhead>, PairRows<3, kAhead>, PairRows<4, kAhead>,
      PairRows<5, kAhead>, PairRows<6, kAhead>, PairRows<7, kAhead>, PairRows<8, kAhead>};
  constexpr int kMostRows = std::size(kByRows);
  constexpr int64_t kPairBytes = sizeof(int32_t) * 2 * kMostLanes;
  constexpr int64_t kLittle = 4096;
  const int tiles = std::max(1, (product.rows + kMostRows - 1) / kMostRows);
  const int pairs = product.depth / 2;
  ReadAhead ahead{
      reinterpret_cast<const char*>(product.weights) + (tiles == 1 ? kLittle : pairs * kPairBytes),
      (kPairBytes + tiles - 1) / tiles};
  for (int row = 0; row < product.rows; row += kMostRows, ahead.next += pairs * ahead.step)
    kByRows[std::min(kMostRows, product.rows - row) - 1](product, row, ahead);
}

PanelMath MakePanelMath() {
  return {MultiplyPanel, MultiplyPairs<false>, MultiplyPairs<true>, 2 * kMostLanes};
}
#else
PanelMath MakePanelMath() {
  return {MultiplyPanel, nullptr, nullptr, 2 * static_cast<int>(hn::Lanes(Wide()))};
}
#endif

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(MakePanelMath);

const PanelMath& Panels() {
  static const PanelMath math = HWY_DYNAMIC_DISPATCH(MakePanelMath)();
  return math;
}

}  // namespace memshift::cpu
#endif
