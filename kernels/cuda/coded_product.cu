// A block takes kSide rows of one expert and kSide of its outputs. It decodes their weights into
// shared memory, kSide inputs at a time, and multiplies them on the tensor cores.
#include <cuda_runtime.h>
#include <mma.h>

#include "kernels/cuda/launch.h"

namespace memshift::gpu {
namespace {

namespace mma = nvcuda::wmma;

constexpr int kProductThreads = 128;  // Each of its four warps has a quarter of the result.
constexpr int kSide = 64;
constexpr int kCore = 16;               // the edge of a tensor core's matrices
constexpr int kStride = kSide + kPack;  // so that rows start in different banks

struct ExpertRows {
  int expert;
  int first;
  int end;
};

// The grid has room for a short last block of each expert, so some blocks get no rows.
__device__ ExpertRows FindRows(const CodedProduct& op) {
  int skipped = blockIdx.y * kSide;
  if (op.routes.experts == 0) return {0, skipped, op.out.rows};
  for (int expert = 0; expert < op.routes.experts; ++expert) {
    const int first = op.routes.starts[expert];
    const int end = op.routes.starts[expert + 1];
    if (first + skipped < end) return {expert, first + skipped, end};
    skipped -= (end - first + kSide - 1) / kSide * kSide;
  }
  return {};
}

__global__ __launch_bounds__(kProductThreads) void CodedKernel(
    const __grid_constant__ CodedProduct op) {
  __shared__ __align__(32) Bf16 in[kSide][kStride];
  __shared__ __align__(32) Bf16 weights[kSide][kStride];
  __shared__ __align__(32) float out[kSide][kStride];
  const ExpertRows rows = FindRows(op);
  if (rows.first >= rows.end) return;
  const int first_output = blockIdx.x * kSide;
  const int warp_row = threadIdx.x / 64 * (kSide / 2);
  const int warp_output = threadIdx.x / 32 % 2 * (kSide / 2);

  mma::fragment<mma::accumulator, kCore, kCore, kCore, float> sums[4];
  for (auto& sum : sums) mma::fill_fragment(sum, 0.0F);
  for (int first = 0; first < op.weights.inputs; first += kSide) {
    for (int i = threadIdx.x * kPack; i < kSide * kSide; i += kProductThreads * kPack) {
      const int line = i / kSide;
      const int k = first + i % kSide;
      const bool is_input = k < op.weights.inputs;
      Store(is_input && rows.first + line < rows.end ? op.LoadIn(rows.first + line, k) : Floats{},
            &in[line][i % kSide]);
      Floats own{};
      if (is_input && first_output + line < op.weights.outputs)
        op.weights.Decode(rows.expert, first_output + line, k, own.at);
      Store(own, &weights[line][i % kSide]);
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < kSide; k += kCore) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mma::fragment<mma::matrix_a, kCore, kCore, kCore, nv_bfloat16, mma::row_major> left;
        mma::fragment<mma::matrix_b, kCore, kCore, kCore, nv_bfloat16, mma::col_major> right;
        mma::load_matrix_sync(
            left, reinterpret_cast<nv_bfloat16*>(&in[warp_row + i / 2 * kCore][k]), kStride);
        mma::load_matrix_sync(
            right, reinterpret_cast<nv_bfloat16*>(&weights[warp_output + i % 2 * kCore][k]),
            kStride);
        mma::mma_sync(sums[i], left, right, sums[i]);
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    mma::store_matrix_sync(&out[warp_row + i / 2 * kCore][warp_output + i % 2 * kCore], sums[i],
                           kStride, mma::mem_row_major);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kSide * kSide; i += kProductThreads) {
    const int row = rows.first + i / kSide;
    const int output = first_output + i % kSide;
    if (row < rows.end && output < op.weights.outputs)
      op.Put(row, output, rows.expert, out[i / kSide][i % kSide]);
  }
}

}  // namespace

cudaError_t LaunchTiled(const CodedProduct& body, cudaStream_t stream) {
  void* arguments[] = {const_cast<CodedProduct*>(&body)};
  const dim3 grid((body.weights.outputs + kSide - 1) / kSide,
                  (body.out.rows + kSide - 1) / kSide + body.routes.experts);
  return cudaLaunchKernel(CodedKernel, grid, dim3(kProductThreads), arguments, 0, stream);
}

}  // namespace memshift::gpu
