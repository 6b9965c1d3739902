#include "base/status.h"
#include "kernels/cpu/attention_math.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace memshift::cpu {

#ifdef __x86_64__
namespace {

// Keeps 8 rows by kVectors vectors of sums in registers.
template <int kVectors>
__attribute__((target("avx512f,avx512bf16"))) void Product(const BlockProduct p) {
  constexpr int kRows = 8;
  for (int row = 0; row < p.rows; row += kRows) {
    float* out = p.out + row * kBlockColumns;
    __m512 sums[kRows][kVectors];
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int column = i % kVectors * kColumnStep;
      sums[i / kVectors][i % kVectors] =
          p.rescale == nullptr
              ? _mm512_setzero_ps()
              : _mm512_mul_ps(_mm512_loadu_ps(out + i / kVectors * kBlockColumns + column),
                              _mm512_loadu_ps(p.rescale + column));
    }
    const int32_t* left = static_cast<const int32_t*>(p.left) + row * p.row_stride;
    const int32_t* right = static_cast<const int32_t*>(p.right);
    for (int k = 0; k < p.depth; ++k, left += p.depth_stride, right += kBlockColumns) {
      __m512i columns[kVectors];
      for (int v = 0; v < kVectors; ++v) columns[v] = _mm512_loadu_si512(right + v * kColumnStep);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const __m512i factor = _mm512_set1_epi32(left[r * p.row_stride]);
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = _mm512_dpbf16_ps(sums[r][v], (__m512bh)factor, (__m512bh)columns[v]);
        }
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kVectors; ++i) {
      _mm512_storeu_ps(out + i / kVectors * kBlockColumns + i % kVectors * kColumnStep,
                       sums[i / kVectors][i % kVectors]);
    }
  }
}

}  // namespace

void Bf16Product(const BlockProduct& product) {
  constexpr void (*kByWidth[])(BlockProduct) = {Product<1>, Product<2>, Product<3>};
  kByWidth[product.columns / kColumnStep - 1](product);
}
#else
void Bf16Product(const BlockProduct&) { MEMSHIFT_CHECK(false); }
#endif

}  // namespace memshift::cpu
