// What the routines over panels share. It is included as lanes.h is.
#if defined(MEMSHIFT_PANEL_LANES_H) == defined(HWY_TARGET_TOGGLE)
#ifdef MEMSHIFT_PANEL_LANES_H
#undef MEMSHIFT_PANEL_LANES_H
#else
#define MEMSHIFT_PANEL_LANES_H
#endif

#include "kernels/coded_weights.h"
#include "kernels/cpu/lanes.h"
#include "kernels/cpu/panel_math.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

using Floats = hn::Vec<Wide>;

// Adds the bias to one row's sums of the even and the odd outputs, and writes it.
HWY_INLINE void StorePanelRow(Floats even, Floats odd, const PanelOut& out, int64_t row) {
  float sums[2 * kMostLanes];
  hn::StoreInterleaved2(even, odd, Wide(), sums);
  const int64_t at = row * out.stride;
  ForEach(out.columns, [&](auto d, int i) HWY_ATTR {
    const auto value = hn::Add(hn::LoadU(d, sums + i), hn::LoadU(d, out.bias + i));
    if (out.narrow != nullptr) {
      StoreBf16(d, value, out.narrow + at + i);
    } else {
      hn::StoreU(value, d, out.wide + at + i);
    }
  });
}

// For a panel's even and odd outputs: weight = scale * code - offset.
class Steps {
 public:
  Steps(const CodedMatrix& matrix, const std::byte* panel) : matrix_(matrix), panel_(panel) {
    for (int side = 0; side < 2; ++side) {
      scales[side] = hn::Set(d_, 1);
      offsets[side] = hn::Zero(d_);
    }
  }

  // Call for each multiple of kLeastGroup in turn.
  HWY_INLINE void MoveTo(int input) {
    const Coding& coding = matrix_.coding;
    if (input != next_group_ || input >= matrix_.inputs || coding.plain()) return;
    if (input == (block_ + 1) * coding.block) ++block_;
    for (int side = 0; side < 2; ++side) {
      scales[side] = Read(matrix_.layout.scales, matrix_.layout.factors, side);
      offsets[side] = hn::Mul(scales[side], hn::Set(d_, coding.middle));
      if (coding.has_minima)
        offsets[side] =
            hn::Add(offsets[side], Read(matrix_.layout.minima, matrix_.layout.shares, side));
    }
    ++group_;
    next_group_ += coding.group > 0 ? coding.group : coding.block;
  }

  Floats scales[2];
  Floats offsets[2];

 private:
  HWY_INLINE Floats Read(int halves, int smalls, int side) const {
    const int lanes = hn::Lanes(d_);
    const auto* half =
        reinterpret_cast<const hwy::float16_t*>(panel_ + halves) + (2 * block_ + side) * lanes;
    const auto value =
        hn::Mul(hn::LoadU(d_, reinterpret_cast<const float*>(panel_) + side * lanes),
                hn::PromoteTo(d_, hn::LoadU(hn::Rebind<hwy::float16_t, Wide>(), half)));
    if (matrix_.coding.group == 0) return value;
    const auto* small =
        reinterpret_cast<const int8_t*>(panel_ + smalls) + (2 * group_ + side) * lanes;
    return hn::Mul(
        value,
        hn::ConvertTo(d_, hn::PromoteTo(Integers(), hn::LoadU(hn::Rebind<int8_t, Wide>(), small))));
  }

  const Wide d_{};
  const CodedMatrix matrix_;
  const std::byte* const panel_;
  int block_ = 0;
  int group_ = 0;
  int next_group_ = 0;
};

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
