#pragma once

#include "kernels/ops.h"

namespace memshift::cpu {

int AttentionTileRows(const HeadShape& shape);

// A row's result does not depend on which other rows are in the call, so a cached prefix holds the
// very bits that computing it again would give.
void Attend(const AttendOp& op, bool bf16_products);

}  // namespace memshift::cpu
