#pragma once

#include <dnnl.h>

#include "base/status.h"

namespace memshift::cpu {

struct FloatRows {
  float* data;
  int64_t stride;
};

// out[rows, columns] = scale * left[rows, depth] * transpose(right[columns, depth]) + kept * out
inline void MultiplyTransposed(int rows, int columns, int depth, float scale, FloatRows left,
                               FloatRows right, float kept, FloatRows out) {
  MEMSHIFT_CHECK(dnnl_sgemm('N', 'T', rows, columns, depth, scale, left.data, left.stride,
                            right.data, right.stride, kept, out.data, out.stride) == dnnl_success);
}

}  // namespace memshift::cpu
