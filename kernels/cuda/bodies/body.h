// Our kernels' bodies are plain functions of an index, so that they also run on a host.
//
// A body covers the rows and columns of its extent(), and is one of two kinds.
//   Each:   operator()(row, column) runs once per element, in any order.
//   Summed: for each row, Add(row, column) runs for every column, and then
//           Finish(row, column, the sum of what Add returned). A column's two calls share a thread.
#pragma once

#include "kernels/ops.h"

namespace memshift::gpu {

struct Extent {
  int rows;
  int columns;
};

template <typename Body>
concept Summed = requires(const Body& body) { body.Add(0, 0); };

// Bodies take this many values at a time: one 16-byte load of bf16.
inline constexpr int kPack = 8;

struct alignas(16) Floats {
  float at[kPack];
};

struct alignas(16) Bf16s {
  Bf16 at[kPack];
};

MEMSHIFT_HOST_DEVICE Floats Load(const float* in) { return *reinterpret_cast<const Floats*>(in); }

MEMSHIFT_HOST_DEVICE Floats Load(const Bf16* in) {
  const Bf16s packed = *reinterpret_cast<const Bf16s*>(in);
  Floats wide;
  for (int i = 0; i < kPack; ++i) wide.at[i] = ToFloat(packed.at[i]);
  return wide;
}

MEMSHIFT_HOST_DEVICE void Store(const Floats& values, float* out) {
  *reinterpret_cast<Floats*>(out) = values;
}

MEMSHIFT_HOST_DEVICE void Store(const Floats& values, Bf16* out) {
  Bf16s packed;
  for (int i = 0; i < kPack; ++i) packed.at[i] = ToBf16(values.at[i]);
  *reinterpret_cast<Bf16s*>(out) = packed;
}

// sum += weight * values
MEMSHIFT_HOST_DEVICE void AddScaled(const Floats& values, float weight, Floats& sum) {
  for (int i = 0; i < kPack; ++i) sum.at[i] += weight * values.at[i];
}

MEMSHIFT_HOST_DEVICE float SumSquares(const Floats& values) {
  float sum = 0;
  for (const float value : values.at) sum += value * value;
  return sum;
}

// `count` is a multiple of kPack.
template <typename T>
MEMSHIFT_HOST_DEVICE float Dot(const T* left, const T* right, int count) {
  float sum = 0;
  for (int first = 0; first < count; first += kPack) {
    const Floats a = Load(left + first);
    const Floats b = Load(right + first);
    for (int i = 0; i < kPack; ++i) sum += a.at[i] * b.at[i];
  }
  return sum;
}

// A pack from each half of a head: the values that RoPE turns together.
struct HeadPair {
  Floats low;
  Floats high;

  template <typename T>
  static MEMSHIFT_HOST_DEVICE HeadPair At(const T* low, int head_dim) {
    return {Load(low), Load(low + head_dim / 2)};
  }

  MEMSHIFT_HOST_DEVICE void Add(const HeadPair& other, float weight) {
    AddScaled(other.low, weight, low);
    AddScaled(other.high, weight, high);
  }

  MEMSHIFT_HOST_DEVICE void Rotate(const HeadPair& cosine_and_sine) {
    const auto& [cosine, sine] = cosine_and_sine;
    for (int i = 0; i < kPack; ++i) {
      const float turned = low.at[i] * cosine.at[i] - high.at[i] * sine.at[i];
      high.at[i] = high.at[i] * cosine.at[i] + low.at[i] * sine.at[i];
      low.at[i] = turned;
    }
  }

  MEMSHIFT_HOST_DEVICE void StoreAt(Bf16* out, int head_dim) const {
    Store(low, out);
    Store(high, out + head_dim / 2);
  }
};

// Which HeadPair a column stands for, counting across consecutive heads.
struct PairIndex {
  MEMSHIFT_HOST_DEVICE PairIndex(int column, int head_dim)
      : head(column / (head_dim / (2 * kPack))), first(column * kPack - head * (head_dim / 2)) {}

  int head;
  int first;  // within the head's low half
};

}  // namespace memshift::gpu
