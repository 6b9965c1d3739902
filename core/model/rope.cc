#include "core/model/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "kernels/cpu/vector_math.h"

namespace memshift {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// How far a pair of dimensions is slowed: 0 not at all, 1 by the whole factor.
double Slowing(const Rope& rope, int head_dim, int pair, double frequency) {
  switch (rope.kind) {
    case Rope::Kind::kDefault:
      return 0;
    case Rope::Kind::kLinear:
      return 1;
    case Rope::Kind::kLlama3: {
      const double turns = rope.original_context * frequency / kTurn;
      if (turns >= rope.fast_turns) return 0;
      return std::min(1.0, (rope.fast_turns - turns) / (rope.fast_turns - rope.slow_turns));
    }
    case Rope::Kind::kYarn: {
      const auto pair_turning = [&](double turns) {
        return head_dim * std::log(rope.original_context / (turns * kTurn)) /
               (2 * std::log(rope.theta));
      };
      double first = pair_turning(rope.fast_turns);
      double last = pair_turning(rope.slow_turns);
      if (rope.whole_dimensions) {
        first = std::floor(first);
        last = std::ceil(last);
      }
      first = std::max(first, 0.0);
      last = std::min(last, head_dim - 1.0);
      return std::clamp((pair - first) / (last == first ? 1e-3 : last - first), 0.0, 1.0);
    }
  }
  return 0;
}

std::vector<float> Frequencies(const Rope& rope, int head_dim) {
  const int pairs = rope.Pairs(head_dim);
  std::vector<float> frequencies(head_dim / 2);
  for (int pair = 0; pair < pairs; ++pair) {
    const double frequency = std::pow(rope.theta, -static_cast<double>(pair) / pairs) /
                             (rope.divisors.empty() ? 1 : rope.divisors[pair]);
    frequencies[pair] =
        std::lerp(frequency, frequency / rope.factor, Slowing(rope, 2 * pairs, pair, frequency));
  }
  return frequencies;
}

}  // namespace

std::vector<int32_t> KeyOrder(const Rope& rope, int head_dim, bool turns_neighbours) {
  const int half = head_dim / 2;
  const int pairs = rope.Pairs(head_dim);
  if (pairs == half && !turns_neighbours) return {};
  std::vector<int32_t> order(head_dim);
  for (int pair = 0; pair < half; ++pair) {
    const bool neighbours = turns_neighbours || pair >= pairs;
    order[pair] = neighbours ? 2 * pair : pair;
    order[half + pair] = order[pair] + (neighbours ? 1 : pairs);
  }
  return order;
}

double YarnAmplitude(double factor, double mscale, double mscale_all_dim) {
  const auto growth = [&](double scale) {
    return 1 + 0.1 * scale * std::log(std::max(factor, 1.0));
  };
  return mscale != 0 && mscale_all_dim != 0 ? growth(mscale) / growth(mscale_all_dim) : growth(1);
}

std::vector<float> RopeTable(const Rope& rope, int head_dim, int positions) {
  const int half = head_dim / 2;
  const std::vector<float> frequencies = Frequencies(rope, head_dim);
  std::vector<float> table(static_cast<size_t>(positions) * head_dim);
  for (int position = 0; position < positions; ++position) {
    float* row = table.data() + static_cast<size_t>(position) * head_dim;
    for (int pair = 0; pair < half; ++pair) {
      const float angle = position * frequencies[pair];  // in float, as the models were trained
      const double amplitude = pair < rope.Pairs(head_dim) ? rope.amplitude : 1;
      row[pair] = std::cos(angle) * amplitude;
      row[half + pair] = std::sin(angle) * amplitude;
    }
  }
  return table;
}

std::vector<float> ShiftTable(const Rope& rope, int head_dim, std::span<const double> shifts) {
  const std::vector<float> frequencies = Frequencies(rope, head_dim);
  std::vector<float> table;
  table.reserve(shifts.size() * head_dim);
  for (const double shift : shifts) {
    for (const double frequency : frequencies) table.push_back(std::cos(frequency * shift));
    for (const double frequency : frequencies) table.push_back(std::sin(frequency * shift));
  }
  return table;
}

KeyShift::KeyShift(const Rope& rope, int head_dim, int positions)
    : turn_(ShiftTable(rope, head_dim, std::vector<double>(1, positions))) {}

void KeyShift::Apply(std::span<Bf16> keys) const {
  for (size_t head = 0; head < keys.size(); head += turn_.size())
    cpu::Math().rotate(&keys[head], turn_.data(), turn_.size(), &keys[head]);
}

}  // namespace memshift
