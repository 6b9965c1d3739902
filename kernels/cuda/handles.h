// CUDA's errors as statuses, and its handles as owning pointers.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <type_traits>

#include "base/status.h"
#include "kernels/device.h"

namespace memshift::gpu {

inline absl::Status ToStatus(cudaError_t error, const char* call) {
  if (error == cudaSuccess) return absl::OkStatus();
  cudaGetLastError();  // Left in place, it would be blamed on a library's next launch.
  if (error == cudaErrorMemoryAllocation) return ResourceExhausted("out of GPU memory");
  return Internal("{}: {}", call, cudaGetErrorString(error));
}

#define RETURN_IF_FAILED(function, ...) \
  RETURN_IF_ERROR(::memshift::gpu::ToStatus(function(__VA_ARGS__), #function))

template <auto kDestroy>
struct Destroyer {
  void operator()(auto* handle) const { kDestroy(handle); }
};

template <typename Handle, auto kDestroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<kDestroy>>;

using Stream = Owned<cudaStream_t, cudaStreamDestroy>;
using Event = Owned<cudaEvent_t, cudaEventDestroy>;

// On the current device. It never waits for the default stream.
inline absl::StatusOr<Stream> MakeStream() {
  cudaStream_t stream = nullptr;
  RETURN_IF_FAILED(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
  return Stream(stream);
}

// On the current device. Freeing it waits for the whole device, so it is for what lives long.
inline absl::StatusOr<Buffer> AllocateLasting(size_t bytes) {
  void* data = nullptr;
  RETURN_IF_FAILED(cudaMalloc, &data, bytes);
  return Buffer(static_cast<std::byte*>(data), [](std::byte* block) { cudaFree(block); });
}

}  // namespace memshift::gpu
