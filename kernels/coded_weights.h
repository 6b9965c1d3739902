// Weights that stay in their codes, in one layout for every checkpoint format:
//   w[output][k] = gain * (scales[k / block] * factors[k / group] * level(code) -
//                          minima[k / block] * shares[k / group])
// Gains are float and powers of two, scales and minima are IEEE halves, factors and shares are
// int8. Without groups, those two are 1. 16-bit codes are bf16 weights, and have none of the rest.
//
// A panel holds `width` outputs. Each of those arrays is [index][lane] in it, so that a vector load
// takes many outputs. The even outputs have the first lanes. Each 32 codes of an output fill `bits`
// words, the first code in the lowest bits.
#pragma once

#include <cstddef>

#include "kernels/views.h"

namespace memshift {

inline constexpr int kCodeUnit = 32;
inline constexpr int kLeastGroup = 16;

struct Coding {
  int32_t bits = 16;      // 2, 3, 4, 5, 6, 8 or 16
  int32_t middle = 0;     // A whole number's level is its code less this.
  int32_t block = 0;      // a multiple of kLeastGroup
  int32_t group = 0;      // the same and a divisor of the block, or 0
  bool is_float = false;  // E2M1 or E4M3, in place of a whole number
  bool has_minima = false;
  // A device may round a product's inputs to 8 bits, with a scale for each kCodeUnit or group, and
  // multiply whole numbers. Only for those, of 4 bits or more, in order, and in whole units.
  bool rounds_inputs = false;

  MEMSHIFT_HOST_DEVICE bool plain() const { return bits == 16; }
  MEMSHIFT_HOST_DEVICE int Blocks(int inputs) const {
    return block > 0 ? (inputs + block - 1) / block : 0;
  }
  MEMSHIFT_HOST_DEVICE int Groups(int inputs) const {
    return group > 0 ? (inputs + group - 1) / group : 0;
  }

  MEMSHIFT_HOST_DEVICE float Level(int code) const {
    if (!is_float) return code - middle;
    const int size = code & ((1 << (bits - 1)) - 1);
    const int fraction_bits = bits == 4 ? 1 : 3;
    const int exponent = size >> fraction_bits;
    const int steps =
        exponent == 0 ? size : (size - ((exponent - 1) << fraction_bits)) << (exponent - 1);
    return (size == code ? steps : -steps) * (bits == 4 ? 0x1p-1F : 0x1p-9F);
  }

  friend bool operator==(const Coding&, const Coding&) = default;
};

// Of a finite IEEE half.
MEMSHIFT_HOST_DEVICE float HalfToFloat(uint16_t half) {
  const int exponent = half >> 10 & 31;
  const uint32_t power = (exponent == 0 ? 103 : 102 + exponent) << 23 | (half & 0x8000U) << 16;
  float unit;
  memcpy(&unit, &power, sizeof unit);
  return unit * ((half & 1023) + (exponent == 0 ? 0 : 1024));
}

// Where a panel's arrays start, in bytes. The gains come first.
struct PanelLayout {
  static PanelLayout Of(const Coding& coding, int inputs, int width) {
    int32_t used = 0;
    const auto take = [&, step = width < 4 ? 16 : 4 * width](int bytes) {
      const int32_t at = used;
      used += (bytes * width + step - 1) / step * step;
      return at;
    };
    const int sides = coding.has_minima ? 1 : 0;
    take(coding.plain() ? 0 : 4);
    return {take(2 * coding.Blocks(inputs)),
            take(2 * sides * coding.Blocks(inputs)),
            take(coding.Groups(inputs)),
            take(sides * coding.Groups(inputs)),
            take((inputs + kCodeUnit - 1) / kCodeUnit * coding.bits * 4),
            used};
  }

  int32_t scales;
  int32_t minima;
  int32_t factors;
  int32_t shares;
  int32_t codes;
  int32_t bytes;
};

// A matrix, or one for each expert. It owns nothing.
struct CodedMatrix {
  MEMSHIFT_HOST_DEVICE int panels() const {
    return (outputs + width - 1) / width;
  }  // of one expert
  MEMSHIFT_HOST_DEVICE const std::byte* PanelOf(int expert, int output) const {
    return data + (int64_t{expert} * panels() + output / width) * layout.bytes;
  }
  MEMSHIFT_HOST_DEVICE int LaneOf(int output) const {
    return output % width / 2 + output % width % 2 * (width / 2);
  }

  // The 8 weights from input `first`, which is a multiple of 8.
  MEMSHIFT_HOST_DEVICE void Decode(int expert, int output, int first, float* out) const {
    const std::byte* panel = PanelOf(expert, output);
    const int lane = LaneOf(output);
    const int bits = coding.bits;
    const int start = first % kCodeUnit * bits;
    const uint32_t* words = reinterpret_cast<const uint32_t*>(panel + layout.codes) + lane +
                            (first / kCodeUnit * bits + start / 32) * width;
    if (coding.plain()) {
      for (int i = 0; i < 8; ++i)
        out[i] = ToFloat({static_cast<uint16_t>(words[i / 2 * width] >> i % 2 * 16)});
      return;
    }
    const auto half = [&](int at) {
      return reinterpret_cast<const float*>(panel)[lane] *
             HalfToFloat(reinterpret_cast<const uint16_t*>(
                 panel + at)[first / coding.block * width + lane]);
    };
    const auto small = [&](int at) -> float {
      return coding.group == 0
                 ? 1
                 : reinterpret_cast<const int8_t*>(panel + at)[first / coding.group * width + lane];
    };
    const float scale = half(layout.scales) * small(layout.factors);
    const float minimum = coding.has_minima ? half(layout.minima) * small(layout.shares) : 0;
    uint64_t codes = words[0];
    if (start % 32 + 8 * bits > 32) codes |= uint64_t{words[width]} << 32;
    codes >>= start % 32;
    for (int i = 0; i < 8; ++i)
      out[i] = scale * coding.Level(codes >> i * bits & ((1 << bits) - 1)) - minimum;
  }

  const std::byte* data;
  const Bf16* bias;      // [experts, outputs], or null
  const int32_t* order;  // [inputs]: the input that each column multiplies; or null for its own
  Coding coding;
  PanelLayout layout;
  int32_t outputs;  // of one expert
  int32_t inputs;
  int32_t width;
};

}  // namespace memshift
