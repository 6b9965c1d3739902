#pragma once

#include "core/model/weights/weights.h"

namespace memshift {

// Codes plain weights as ggml's Q8_0 or Q5_0 does, but tries several scales for each block. The
// columns are a multiple of kCodeUnit.
Weights QuantizeBySearch(int bits, const Weights& plain);

}  // namespace memshift
