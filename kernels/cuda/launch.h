// All that needs nvcc. Each call queues a kernel on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/bodies/attention_mass.h"
#include "kernels/cuda/bodies/chunks.h"
#include "kernels/cuda/bodies/draw.h"
#include "kernels/cuda/bodies/experts.h"
#include "kernels/cuda/bodies/fit.h"
#include "kernels/cuda/bodies/pages.h"
#include "kernels/cuda/bodies/quantize.h"
#include "kernels/cuda/bodies/recurrent.h"
#include "kernels/cuda/bodies/rows.h"
#include "kernels/cuda/bodies/session.h"

namespace memshift::gpu {

// Runs a body over its extent, which is not empty.
template <typename Body>
cudaError_t Launch(const Body& body, cudaStream_t stream);

// clang-format off
#define MEMSHIFT_EACH_BODY(X)                                                             \
  X(Embed) X(AddNorm) X(NormalizeHeads) X(RotateAndStore) X(Activate) X(Normalize)        \
  X(ChooseExperts) X(PlacePairs) X(CodedProduct) X(Combine)                               \
  X(Convolve) X(KeepInputs) X(DeltaRule) X(Gate)                                          \
  X(MoveRows<Bf16s>) X(MoveRows<Bf16>)                                                    \
  X(EncodeChunks) X(MeanResiduals) X(LoadChunks) X(Divergence) X(RankTokens)              \
  X(ReadFeatures) X(SubtractMeans) X(SumSpreads)                                          \
  X(ApplyKernels) X(Eliminate) X(Coefficients) X(SampleResiduals)                         \
  X(MeanQueries) X(SumKeys) X(SaveRows)                                                   \
  X(ExpandRows) X(EstimateWeights) X(FetchKeys) X(SumPageValues) X(CountFetched)          \
  X(MergePages) X(MeasureChannels) X(ScaleChannels) X(QuantizeTokens)                     \
  X(DrawInColumns) X(DrawInRows) X(WeighDraws)                                            \
  X(PlanAttention) X(MergeAttention) X(AddSinks) X(AddSinksToSums) X(SumWeights) X(AddMass)
// clang-format on

inline constexpr int kLargestHead = 256;
inline constexpr int kAttentionTileRows = 128;
// The sizes of AttentionJob::block_queries.
inline constexpr int kAttentionBlockQueries = 128;
inline constexpr int kWideBlockQueries = 64;  // in its place, for the largest heads
inline constexpr int kSmallBlockQueries = 16;

// Attends for every request that has keys. The head size is 64, 128 or 256.
cudaError_t LaunchAttention(const AttentionJob& job, cudaStream_t stream);

// The whole operation, on compute capability 9.0 alone. Its `blocks` take each head of each tile in
// turn, so it suits tiles that are many and full. It takes no window, no sinks and not the largest
// heads, and keeps no sums.
cudaError_t LaunchHopperAttention(const AttendOp& op, int blocks, cudaStream_t stream);

// These compute what their bodies do, as tiled matrix products.
cudaError_t LaunchTiled(const LoadChunks& body, cudaStream_t stream);
cudaError_t LaunchTiled(const CodedProduct& body, cudaStream_t stream);
cudaError_t LaunchTiled(const Similarity& body, cudaStream_t stream);

}  // namespace memshift::gpu
