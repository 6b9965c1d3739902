// All that needs nvcc. Each call queues a kernel on the current device.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/bodies/attention.h"
#include "kernels/cuda/bodies/attention_mass.h"
#include "kernels/cuda/bodies/chunks.h"
#include "kernels/cuda/bodies/fit.h"
#include "kernels/cuda/bodies/rows.h"
#include "kernels/cuda/bodies/session.h"

namespace memshift::gpu {

// Runs a body over its extent, which is not empty.
template <typename Body>
cudaError_t Launch(const Body& body, cudaStream_t stream);

// clang-format off
#define MEMSHIFT_EACH_BODY(X)                                                             \
  X(Embed) X(AddNorm) X(NormalizeHeads) X(RotateAndStore) X(SwiGlu)                       \
  X(MoveRows<Bf16s>) X(MoveRows<Bf16>)                                                    \
  X(EncodeChunks) X(MeanResiduals) X(LoadChunks) X(Divergence) X(RankTokens)              \
  X(ReadFeatures) X(SubtractMeans) X(SumSpreads) X(Similarity)                            \
  X(ApplyKernels) X(Eliminate) X(Coefficients) X(SampleResiduals)                         \
  X(MeanQueries) X(SumKeys) X(SaveRows)                                                   \
  X(PlanAttention) X(MergeAttention) X(SumWeights) X(AddMass)
// clang-format on

// One block of the attention kernel takes this many query heads of one KV head, over all its rows.
inline constexpr int kAttentionBlockQueries = 128;

// Attends for every request that has keys. The head size is 64 or 128.
cudaError_t LaunchAttention(const AttentionJob& job, cudaStream_t stream);

}  // namespace memshift::gpu
