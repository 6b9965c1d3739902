#include <cuda_runtime.h>

#include <algorithm>
#include <bit>

#include "kernels/cuda/launch.h"

namespace memshift::gpu {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kWarp = 32;

template <typename Body>
__global__ __launch_bounds__(kThreads) void EachKernel(const __grid_constant__ Body body) {
  const int row = blockIdx.x * blockDim.y + threadIdx.y;
  const int column = blockIdx.y * blockDim.x + threadIdx.x;
  const Extent extent = body.extent();
  if (row < extent.rows && column < extent.columns) body(row, column);
}

// blockDim.x threads share a row. No thread leaves early, since all take part in the sums.
template <typename Body>
__global__ __launch_bounds__(kThreads) void SummedKernel(const __grid_constant__ Body body) {
  __shared__ float warp_sums[kThreads / kWarp];
  const int row = blockIdx.x * blockDim.y + threadIdx.y;
  const Extent extent = body.extent();
  const int columns = row < extent.rows ? extent.columns : 0;
  float sum = 0;
  for (int column = threadIdx.x; column < columns; column += blockDim.x)
    sum += body.Add(row, column);
  for (unsigned step = min(blockDim.x, kWarp) / 2; step > 0; step /= 2) {
    sum += __shfl_xor_sync(0xffffffffU, sum, step);
  }
  if (const unsigned warps = blockDim.x / kWarp; warps > 1) {
    float* row_sums = warp_sums + threadIdx.y * warps;
    if (threadIdx.x % kWarp == 0) row_sums[threadIdx.x / kWarp] = sum;
    __syncthreads();
    sum = 0;
    for (unsigned warp = 0; warp < warps; ++warp) sum += row_sums[warp];
  }
  for (int column = threadIdx.x; column < columns; column += blockDim.x)
    body.Finish(row, column, sum);
}

}  // namespace

template <typename Body>
cudaError_t Launch(const Body& body, cudaStream_t stream) {
  const Extent extent = body.extent();
  const unsigned across = std::min(kThreads, std::bit_ceil<unsigned>(extent.columns));
  const dim3 block(across, kThreads / across);
  const unsigned down = (extent.rows + block.y - 1) / block.y;
  void* arguments[] = {const_cast<Body*>(&body)};
  if constexpr (Summed<Body>) {
    return cudaLaunchKernel(SummedKernel<Body>, dim3(down), block, arguments, 0, stream);
  } else {
    const dim3 grid(down, (extent.columns + across - 1) / across);
    return cudaLaunchKernel(EachKernel<Body>, grid, block, arguments, 0, stream);
  }
}

#define MEMSHIFT_INSTANTIATE(Body) template cudaError_t Launch(const Body&, cudaStream_t);
MEMSHIFT_EACH_BODY(MEMSHIFT_INSTANTIATE)

}  // namespace memshift::gpu
