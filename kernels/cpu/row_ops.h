// The operations that treat each row, or each chunk, by itself. kernels/ops.h defines them.
#pragma once

#include "kernels/ops.h"

namespace memshift::cpu {

void Compute(const EmbedOp& op);
void Compute(const AddNormOp& op);
void Compute(const NormalizeHeadsOp& op);
void Compute(const RotateAndStoreOp& op);
void Compute(const SwiGluOp& op);
void Compute(const GatherOp& op);

void Compute(const EncodeChunksOp& op);
void Compute(const MeanResidualsOp& op);
void Compute(const LoadChunksOp& op);
void Compute(const DivergenceOp& op);
void Compute(const RankTokensOp& op);

}  // namespace memshift::cpu
