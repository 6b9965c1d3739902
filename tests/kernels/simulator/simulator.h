// Stands in for the CUDA runtime, cuBLASLt, NCCL and FlashInfer, so that the back end's own host
// code and kernel bodies run where there is no GPU. It is our reading of those libraries'
// contracts, and proves nothing about the libraries themselves.
//
// It is as unforgiving as they allow. Work runs only when something waits for it, new and freed
// memory holds NaN, and device memory faults if the host touches it.
//
// While the file that SIMULATOR_FAULT names exists, the GPUs have failed. While that of
// SIMULATOR_HANG does, no all-reduce ends. That of SIMULATOR_COUNTS gets three running totals as
// uint64: the bytes copied to or from the host, the waits for a GPU, and the launches.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <initializer_list>
#include <vector>

namespace memshift::simulator {

// Queues a kernel, or adds it to the graph being captured. Each pointer that is not null must be
// memory of the stream's GPU, which must be the current one.
cudaError_t Launch(cudaStream_t stream, std::initializer_list<const void*> pointers,
                   std::function<void()> work);

// Queues work that runs once all these streams have reached it.
void LaunchTogether(const std::vector<cudaStream_t>& streams, std::function<void()> work);

int GpuOf(cudaStream_t stream);

// The memory of all simulated GPUs. The caller holds the simulator's lock.
namespace memory {

inline constexpr size_t kGpuBytes = size_t{1} << 30;

void* Allocate(int gpu, size_t bytes);  // null if the GPU is full
void Free(void* block);
int GpuOf(const void* pointer);  // -1 for host memory
void SetReachable(bool reachable);

cudaIpcMemHandle_t Export(void* block);
void* Import(int gpu, const cudaIpcMemHandle_t& handle);  // null on failure

}  // namespace memory
}  // namespace memshift::simulator
