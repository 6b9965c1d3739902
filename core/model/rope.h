// Rotary position embedding. Only kinds whose frequencies do not depend on the prompt's length are
// here: with any other, a stored key could not be moved to a new position.
#pragma once

#include <span>
#include <vector>

#include "kernels/bf16.h"

namespace memshift {

struct Rope {
  enum class Kind { kDefault, kLinear, kLlama3, kYarn };

  Kind kind = Kind::kDefault;
  double theta = 10000;
  // Dimensions that turn less than slow_turns times in the original context are slowed by
  // `factor`, those that turn more than fast_turns are left alone, and the rest are blended.
  double factor = 1;
  int original_context = 0;
  double slow_turns = 0;
  double fast_turns = 0;
  bool whole_dimensions = true;  // YaRN rounds the ends of its blend outwards
  double amplitude = 1;
  double share = 1;              // of a head that turns at all; 0 for a layer without RoPE
  std::vector<double> divisors;  // of each turning pair's frequency, or empty

  int Pairs(int head_dim) const { return static_cast<int>(head_dim * share) / 2; }
  friend bool operator==(const Rope&, const Rope&) = default;
};

// As ModelConfig::key_order. The pairs that turn come first in each half.
std::vector<int32_t> KeyOrder(const Rope& rope, int head_dim, bool turns_neighbours);

// YaRN's attention factor. The two scales count only if both are set.
double YarnAmplitude(double factor, double mscale, double mscale_all_dim);

// [positions, head_dim]: each row holds the cosines, then the sines.
std::vector<float> RopeTable(const Rope& rope, int head_dim, int positions);

// The same for keys that are rotated already, and move by each of `shifts`. YaRN's amplitude is in
// them, and is not applied again.
std::vector<float> ShiftTable(const Rope& rope, int head_dim, std::span<const double> shifts);

// Moves such keys together, on the host.
class KeyShift {
 public:
  KeyShift(const Rope& rope, int head_dim, int positions);

  void Apply(std::span<Bf16> keys) const;  // [any, head_dim]

 private:
  std::vector<float> turn_;  // a row of a ShiftTable
};

}  // namespace memshift
