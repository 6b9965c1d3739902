// The conformance suite: every back end is checked against the same plain loops.
#pragma once

#include <cmath>
#include <numeric>
#include <random>
#include <vector>

#include "kernels/device.h"
#include "tests/support/backends.h"

namespace memshift {

inline constexpr int kAwkwardSizes[] = {1, 19, 99, 301};

// Rounding to bf16 moves a value by up to this share of itself.
inline constexpr double kBf16Step = 1.0 / 256;

inline double Value(Bf16 value) { return ToFloat(value); }
inline double Value(float value) { return value; }

template <typename T>
testing::AssertionResult AllClose(const std::vector<T>& actual, const std::vector<double>& expected,
                                  double relative = kBf16Step, double absolute = 1e-5) {
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "sizes differ";
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!(std::abs(Value(actual[i]) - expected[i]) <=
          absolute + relative * std::abs(expected[i]))) {
      return testing::AssertionFailure()
             << "element " << i << " is " << Value(actual[i]) << ", not " << expected[i];
    }
  }
  return testing::AssertionSuccess();
}

template <typename T>
std::vector<double> Values(const std::vector<T>& values) {
  std::vector<double> wide(values.size());
  std::ranges::transform(values, wide.begin(), [](T value) { return Value(value); });
  return wide;
}

// `rope` holds the cosines, then the sines.
inline void Rotate(double* head, const float* rope, int dim) {
  const int half = dim / 2;
  for (int i = 0; i < half; ++i) {
    const double low = head[i];
    head[i] = low * rope[i] - head[half + i] * rope[half + i];
    head[half + i] = head[half + i] * rope[i] + low * rope[half + i];
  }
}

class DeviceTest : public BackendTest {
 protected:
  Device& device() { return backend_->device(0); }

  std::vector<HeadShape> HeadShapes() const {
    std::vector<HeadShape> shapes{{9, 3, 64}, {2, 2, 8}, {7, 1, 40}, {7, 1, 128}, {2, 2, 128}};
    std::erase_if(
        shapes, [&](const HeadShape& shape) { return !backend_->traits().Check(shape, {}).ok(); });
    EXPECT_GE(shapes.size(), 3);
    return shapes;
  }

  std::vector<float> RandomFloats(size_t count, float spread = 1) {
    std::vector<float> values(count);
    for (float& value : values) value = std::normal_distribution<float>(0, spread)(random_);
    return values;
  }

  std::vector<Bf16> Random(size_t count, float spread = 1) {
    std::vector<Bf16> values(count);
    std::ranges::transform(RandomFloats(count, spread), values.begin(), ToBf16);
    return values;
  }

  // `count` different numbers below `limit`.
  std::vector<int32_t> Scattered(int count, int limit) {
    std::vector<int32_t> values(limit);
    std::iota(values.begin(), values.end(), 0);
    std::ranges::shuffle(values, random_);
    values.resize(count);
    return values;
  }

  template <typename T>
  T* Upload(const std::vector<T>& values) {
    const Buffer& buffer =
        buffers_.emplace_back(Must(device().Allocate(values.size() * sizeof(T))));
    Must(device().Copy(buffer.get(), values.data(), values.size() * sizeof(T)));
    return As<T>(buffer);
  }

  template <typename T>
  std::vector<T> Download(const T* data, size_t count) {
    std::vector<T> values(count);
    Must(device().Copy(values.data(), data, count * sizeof(T)));
    return values;
  }

  template <typename Op>
  void Execute(const Op& op) {
    Must(backend_->Execute([&] { device().Run(op); }, [](int) {}));
  }

  std::mt19937 random_{7};
  std::vector<Buffer> buffers_;
};

}  // namespace memshift
