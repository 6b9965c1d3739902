#include "bench/statistics.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

namespace memshift {
namespace {

constexpr int kResamples = 2000;

}  // namespace

Estimate Mean(std::span<const double> values) {
  return PairedRatio(values, std::vector<double>(values.size(), 1));
}

Estimate PairedRatio(std::span<const double> top, std::span<const double> bottom) {
  const double whole = std::reduce(bottom.begin(), bottom.end());
  if (whole == 0) return {NAN, {NAN, NAN}};
  Estimate estimate{std::reduce(top.begin(), top.end()) / whole, {NAN, NAN}};
  if (top.size() < 2) return estimate;
  std::mt19937 random(1);
  std::vector<double> ratios;
  while (ratios.size() < kResamples) {
    double above = 0;
    double below = 0;
    for (size_t i = 0; i < top.size(); ++i) {
      const size_t drawn = random() % top.size();
      above += top[drawn];
      below += bottom[drawn];
    }
    if (above != 0 || below != 0) ratios.push_back(above / below);
  }
  std::ranges::sort(ratios);
  estimate.interval = {ratios[kResamples / 40], ratios[kResamples - 1 - kResamples / 40]};
  return estimate;
}

double Median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace memshift
