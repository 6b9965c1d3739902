#include "services/common/costs.h"

#include <algorithm>
#include <cmath>

namespace memshift {

double PrefillWork(const ModelConfig& config, double tokens, double prompt_tokens) {
  const HeadShape& heads = config.heads;
  double weights = 0;
  for (const auto& [attention, feed_forward] : config.layers) {
    const int inner =
        feed_forward.width * std::max(feed_forward.chosen, 1) + feed_forward.shared_width;
    weights += (heads.qkv_width() + heads.query_width() + 3.0 * inner) * config.width;
  }
  const double for_each_key = 2.0 * heads.query_width() * config.depth();
  return tokens * (1 + (prompt_tokens - tokens / 2) * for_each_key / weights);
}

std::optional<double> SecondsFor(const CostPoints& points, double amount) {
  amount = std::max<double>(amount, kLeastAmount);
  if (points.empty() || 4 * amount < points[0].amount()) return std::nullopt;
  const auto between = [&](const v1::CostPoint& low, const v1::CostPoint& high) {
    return std::lerp(low.seconds(), high.seconds(),
                     (amount - low.amount()) / (high.amount() - low.amount()));
  };
  const auto above = std::ranges::find_if(
      points, [&](const v1::CostPoint& point) { return point.amount() >= amount; });
  if (above == points.begin()) return above->seconds();
  if (above != points.end()) return between(*std::prev(above), *above);
  // Points that lie close together say nothing of the slope.
  const v1::CostPoint& last = *points.rbegin();
  const bool is_wide = last.amount() >= 2 * points[0].amount();
  return std::max(last.seconds(), between(is_wide ? points[0] : v1::CostPoint(), last));
}

void CostCurve::Add(double amount, absl::Duration time) {
  amount = std::max<double>(amount, kLeastAmount);
  const double seconds = absl::ToDoubleSeconds(time);
  const MutexLock lock(mutex_);
  const auto [place, is_new] = by_size_.try_emplace(std::ilogb(amount));
  v1::CostPoint& best = place->second;
  if (!is_new && best.seconds() / best.amount() <= seconds / amount) return;
  best.set_amount(amount);
  best.set_seconds(seconds);
}

void CostCurve::Clear() {
  const MutexLock lock(mutex_);
  by_size_.clear();
}

CostPoints CostCurve::points() const {
  CostPoints points;
  const MutexLock lock(mutex_);
  for (const auto& [size, point] : by_size_) *points.Add() = point;
  return points;
}

}  // namespace memshift
