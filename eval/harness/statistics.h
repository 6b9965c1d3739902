#pragma once

#include <array>
#include <span>
#include <vector>

namespace memshift {

// A figure, and its 95% interval from a seeded bootstrap over the cases. Any of the three is NaN
// where the cases cannot tell, which JSON prints as null.
struct Estimate {
  double value;
  std::array<double, 2> interval;
};

Estimate Mean(std::span<const double> values);

// mean(top) / mean(bottom). Both have a value for each case, and are resampled in pairs.
Estimate PairedRatio(std::span<const double> top, std::span<const double> bottom);

// median(top) / median(bottom), in the same way. Neither is empty.
Estimate PairedMedianRatio(std::span<const double> top, std::span<const double> bottom);

// The least value that this share of them are at or under. `values` is not empty.
double Quantile(std::vector<double> values, double share);

// `values` is not empty.
double Median(std::vector<double> values);

}  // namespace memshift
