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
template <int kRows>
void PairRows(const PairProduct& p, int64_t row) {
  const Wide d;
  Floats sums[2 * kRows];
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = hn::Zero(d);
  const auto* weights = reinterpret_cast<const int32_t*>(p.weights);
  const Bf16* in = p.in + row * p.in_stride;
  const int64_t stride = p.in_stride;
  for (int k = p.depth; k > 0; k -= 2, in += 2, weights += 2 * kMostLanes) {
    const auto even = hn::LoadU(Integers(), weights);
    const auto odd = hn::LoadU(Integers(), weights + kMostLanes);
#pragma GCC unroll 12
    for (int r = 0; r < kRows; ++r) {
      int32_t two = 0;
      std::memcpy(&two, in + r * stride, sizeof two);
      // Highway's target does not have this instruction.
      const auto add = [factors = hn::Set(Integers(), two)](auto pairs, Floats& sum) HWY_ATTR {
        asm("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(pairs.raw), "v"(factors.raw));
      };
      add(even, sums[2 * r]);
      add(odd, sums[2 * r + 1]);
    }
  }
#pragma GCC unroll 12
  for (int r = 0; r < kRows; ++r) StorePanelRow(sums[2 * r], sums[2 * r + 1], p.out, row + r);
}

void MultiplyPairs(const PairProduct& product) {
  constexpr void (*kByRows[])(const PairProduct&, int64_t) = {PairRows<1>, PairRows<2>, PairRows<3>,
                                                              PairRows<4>, PairRows<5>, PairRows<6>,
                                                              PairRows<7>, PairRows<8>};
  constexpr int kMostRows = std::size(kByRows);
  for (int row = 0; row < product.rows; row += kMostRows)
    kByRows[std::min(kMostRows, product.rows - row) - 1](product, row);
}

PanelMath MakePanelMath() { return {MultiplyPanel, MultiplyPairs, 2 * kMostLanes}; }
#else
PanelMath MakePanelMath() {
  return {MultiplyPanel, nullptr, 2 * static_cast<int>(hn::Lanes(Wide()))};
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
