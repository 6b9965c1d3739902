#pragma once

#include <memory>

#include "base/mutex.h"
#include "kernels/cuda/handles.h"

namespace memshift::gpu {

// One GPU's memory, and the copies into and out of it. They run on two streams of their own, so
// they overlap each other and a pass. Threads may share one. kernels/device.h has the contracts.
class GpuMemory {
 public:
  static absl::StatusOr<std::unique_ptr<GpuMemory>> Open(int gpu);

  // Lets another GPU reach this one's memory directly, if the hardware can.
  absl::Status AllowPeer(int peer);

  // Fails if the GPU has. It waits for nothing.
  absl::Status Probe() const;

  absl::StatusOr<Buffer> Allocate(size_t bytes);
  absl::Status Copy(void* to, const void* from, size_t bytes);
  absl::Status MoveRows(const RowTransfer& transfer, bool to_scattered);
  absl::Status Quantize(const QuantizeOp& op);

  absl::StatusOr<SharedBuffer> AllocateShared(size_t bytes);
  absl::StatusOr<Buffer> OpenShared(const std::string& handle);

 private:
  struct Lane {
    Stream stream;
    Mutex mutex;  // of the two buffers
    Buffer slots;
    Buffer rows;  // for a transfer whose other end is not on this GPU
  };

  explicit GpuMemory(int gpu) : gpu_(gpu) {}

  absl::StatusOr<bool> Holds(const void* pointer) const;
  absl::Status QueueRows(Lane& lane, const RowTransfer& transfer, bool to_scattered, bool direct);

  const int gpu_;
  cudaMemPool_t pool_ = nullptr;
  Lane up_;
  Lane down_;
};

}  // namespace memshift::gpu
