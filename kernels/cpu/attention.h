#pragma once

#include "kernels/ops.h"

namespace memshift::cpu {

int AttentionTileRows(const HeadShape& shape);

// A row's result does not depend on which other rows are in the call, so a cached prefix holds the
// very bits that computing it again would give.
void Attend(const AttendOp& op, bool bf16_products);

// For tiles of one row, whose few heads would leave most of Attend's lanes idle.
void AttendLoneRows(const AttendOp& op);

}  // namespace memshift::cpu
