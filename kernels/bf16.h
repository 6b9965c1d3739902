#pragma once

#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#include <cuda_bf16.h>
#define MEMSHIFT_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define MEMSHIFT_HOST_DEVICE inline
#endif

namespace memshift {

// The upper half of an IEEE float.
struct Bf16 {
  uint16_t bits;

  friend bool operator==(Bf16, Bf16) = default;
};

MEMSHIFT_HOST_DEVICE float ToFloat(Bf16 value) {
  const uint32_t bits = static_cast<uint32_t>(value.bits) << 16;
  float result;
  memcpy(&result, &bits, sizeof result);
  return result;
}

// Rounds to nearest, ties to even. NaN stays NaN.
MEMSHIFT_HOST_DEVICE Bf16 ToBf16(float value) {
#ifdef __CUDA_ARCH__
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
#else
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return {0x7fff};
  return {static_cast<uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16)};
#endif
}

}  // namespace memshift
