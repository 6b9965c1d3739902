#include "eval/harness/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace memshift {
namespace {

constexpr int kResamples = 2000;

template <typename Statistic>
Estimate RatioOf(const Statistic& statistic, std::span<const double> top,
                 std::span<const double> bottom) {
  std::vector<double> above(top.begin(), top.end());
  std::vector<double> below(bottom.begin(), bottom.end());
  if (statistic(below) == 0) return {NAN, {NAN, NAN}};
  Estimate estimate{statistic(above) / statistic(below), {NAN, NAN}};
  if (top.size() < 2 || std::isnan(estimate.value)) return estimate;
  std::mt19937 random(1);
  std::vector<double> ratios;
  while (ratios.size() < kResamples) {
    for (size_t i = 0; i < top.size(); ++i) {
      const size_t drawn = random() % top.size();
      above[i] = top[drawn];
      below[i] = bottom[drawn];
    }
    const double ratio = statistic(above) / statistic(below);
    if (!std::isnan(ratio)) ratios.push_back(ratio);
  }
  std::ranges::sort(ratios);
  estimate.interval = {ratios[kResamples / 40], ratios[kResamples - 1 - kResamples / 40]};
  return estimate;
}

}  // namespace

Estimate Mean(std::span<const double> values) {
  return PairedRatio(values, std::vector<double>(values.size(), 1));
}

Estimate PairedRatio(std::span<const double> top, std::span<const double> bottom) {
  const auto sum = [](const std::vector<double>& values) {
    return std::reduce(values.begin(), values.end());
  };
  return RatioOf(sum, top, bottom);
}

Estimate PairedMedianRatio(std::span<const double> top, std::span<const double> bottom) {
  return RatioOf(Median, top, bottom);
}

double Quantile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  return values[std::max<int>(std::ceil(share * values.size()) - 1, 0)];
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace memshift
