#include "kernels/cpu/panel_math.h"

#include <algorithm>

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

PanelMath MakePanelMath() { return {MultiplyPanel, 2 * static_cast<int>(hn::Lanes(Wide()))}; }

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
