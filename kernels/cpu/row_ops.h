// The operations that keep no state. The headers below define them.
#pragma once

#include "kernels/expert_ops.h"
#include "kernels/fit_ops.h"
#include "kernels/ops.h"
#include "kernels/page_ops.h"
#include "kernels/recurrent_ops.h"
#include "kernels/session_ops.h"

namespace memshift::cpu {

void Compute(const EmbedOp& op);
void Compute(const AddNormOp& op);
void Compute(const NormalizeHeadsOp& op);
void Compute(const RotateAndStoreOp& op);
void Compute(const ActivateOp& op);
void Compute(const NormalizeOp& op);
void Compute(const GatherOp& op);
void Compute(const AttentionMassOp& op);

void Compute(const CodedProductOp& op, bool bf16_products);
void Compute(const RouteOp& op);
void Compute(const CombineOp& op);

void Compute(const RecurOp& op);
void Compute(const GateOp& op);

void Compute(const EncodeChunksOp& op);
void Compute(const MeanResidualsOp& op);
void Compute(const LoadChunksOp& op);
void Compute(const DivergenceOp& op);
void Compute(const RankTokensOp& op);

void Compute(const CenterOp& op);
void Compute(const SimilarityOp& op);
void Compute(const SolveOp& op);
void Compute(const SampleResidualsOp& op);

void Compute(const MeanQueriesOp& op);
void Compute(const SumKeysOp& op);
void Compute(const SaveRowsOp& op);
void Compute(const ExpandRowsOp& op);
void Compute(const ScanPagesOp& op);

}  // namespace memshift::cpu
