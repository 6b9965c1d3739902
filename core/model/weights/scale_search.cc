#include "core/model/weights/scale_search.h"

#include <algorithm>
#include <cmath>

namespace memshift {
namespace {

constexpr int kScaleTries = 12;

// The rounding errors of each scale are close to independent, so the best of a few is well below
// their mean. The largest weight goes near the lowest code, which has no positive twin.
float SearchBlock(const Bf16* plain, int middle, uint8_t* codes) {
  float weights[kCodeUnit];
  std::transform(plain, plain + kCodeUnit, weights, [](Bf16 value) { return ToFloat(value); });
  const float extreme = std::ranges::max(weights, {}, [](float value) { return std::abs(value); });
  std::fill_n(codes, kCodeUnit, middle);
  if (!std::isnormal(extreme / middle)) return std::isfinite(extreme) ? 0 : extreme;
  const auto level_of = [middle](float scaled) {
    return static_cast<int>(std::min(std::max(scaled + middle + 0.5F, 0.0F), 2.0F * middle - 1)) -
           middle;
  };
  float best_gain = 0;
  float best_inverse = 0;
  float best_scale = 0;
  const float stride = middle > 16 ? 0.7F : 0.2F;  // in codes
  for (int attempt = 0; attempt < kScaleTries; ++attempt) {
    const float inverse = -(middle + 0.6F - stride * attempt) / extreme;
    // Of the errors, in codes, which keeps small differences apart in a float.
    float cross = 0;
    float squares = 0;
    float errors = 0;
#pragma omp simd reduction(+ : cross, squares, errors)
    for (int i = 0; i < kCodeUnit; ++i) {
      const float level = level_of(weights[i] * inverse);
      const float error = weights[i] * inverse - level;
      cross += error * level;
      squares += level * level;
      errors += error * error;
    }
    const float gain = inverse * inverse / std::max(errors - cross * cross / squares, 1e-6F);
    if (attempt > 0 && gain <= best_gain) continue;
    best_gain = gain;
    best_inverse = inverse;
    best_scale = (1 + cross / squares) / inverse;
  }
  for (int i = 0; i < kCodeUnit; ++i) codes[i] = level_of(weights[i] * best_inverse) + middle;
  return best_scale;
}

}  // namespace

Weights QuantizeBySearch(int bits, const Weights& plain) {
  Weights coded = Weights::Zeros({bits, 1 << (bits - 1), kCodeUnit}, plain.rows, plain.columns);
#pragma omp parallel for
  for (size_t block = 0; block < coded.scales.size(); ++block) {
    coded.scales[block] = SearchBlock(&plain.values[block * kCodeUnit], coded.coding.middle,
                                      &coded.codes[block * kCodeUnit]);
  }
  coded.bias = plain.bias;
  return coded;
}

}  // namespace memshift
