#pragma once

#include "kernels/chunk_layout.h"

namespace memshift::cpu {

// Fills `to`, whose bytes are zero, from a bf16 block of the same size.
void QuantizeBlock(const ChunkBlock& from, const ChunkBlock& to);
void Quantize(const QuantizeOp& op);

}  // namespace memshift::cpu
