#include <xxhash.h>

#include <cmath>
#include <numeric>
#include <random>

#include "core/model/weights/checkpoint.h"

namespace memshift {
namespace {

constexpr size_t kBlock = 1 << 18;  // values that one thread draws

class Random final : public Checkpoint {
 public:
  explicit Random(uint64_t seed) : seed_(seed) {}

  bool Has(const std::string& /*name*/) const override { return false; }  // It stores nothing.

  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) const override {
    const bool matrix = shape.size() > 1;
    const float mean = name.ends_with("norm.weight") ? 1 : 0;
    const float reach = matrix ? std::sqrt(3.0F / shape.back()) : 0.25F;
    const uint64_t seed = XXH3_64bits_withSeed(name.data(), name.size(), seed_);
    std::vector<Bf16> values(
        std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
    Bf16 levels[256];
    for (int i = 0; i < 256; ++i) levels[i] = ToBf16(mean + reach * (i / 127.5F - 1));
#pragma omp parallel for if (values.size() > kBlock)
    for (size_t first = 0; first < values.size(); first += kBlock) {
      std::mt19937_64 random(seed + first);
      uint64_t bits = 0;
      for (size_t i = first; i < std::min(first + kBlock, values.size()); ++i, bits >>= 8) {
        if (i % 8 == 0) bits = random();
        values[i] = levels[bits & 0xff];
      }
    }
    return values;
  }

 private:
  const uint64_t seed_;
};

}  // namespace

std::unique_ptr<Checkpoint> RandomCheckpoint(uint64_t seed) {
  return std::make_unique<Random>(seed);
}

}  // namespace memshift
