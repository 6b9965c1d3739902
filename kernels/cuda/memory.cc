#include "kernels/cuda/memory.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "kernels/cuda/launch.h"

namespace memshift::gpu {
namespace {

constexpr size_t kLaneSlots = 1 << 16;
constexpr size_t kLaneBytes = 64 << 20;  // Also the longest row: the logits of 2^24 tokens.

// CUDA refuses to open a handle in the process that made it.
struct OwnHandles {
  Mutex mutex;
  std::map<std::string, std::weak_ptr<std::byte>> buffers GUARDED_BY(mutex);
};

OwnHandles& Own() {
  static OwnHandles own;
  return own;
}

Buffer Hold(const std::shared_ptr<std::byte>& shared) {
  return {shared.get(), [shared](std::byte*) {}};
}

}  // namespace

absl::StatusOr<std::unique_ptr<GpuMemory>> GpuMemory::Open(int gpu) {
  std::unique_ptr<GpuMemory> memory(new GpuMemory(gpu));
  RETURN_IF_FAILED(cudaSetDevice, gpu);
  RETURN_IF_FAILED(cudaDeviceGetDefaultMemPool, &memory->pool_, gpu);
  uint64_t keep_all = UINT64_MAX;  // By default each wait for a stream returns freed memory.
  RETURN_IF_FAILED(cudaMemPoolSetAttribute, memory->pool_, cudaMemPoolAttrReleaseThreshold,
                   &keep_all);
  for (Lane* lane : {&memory->up_, &memory->down_}) {
    ASSIGN_OR_RETURN(lane->stream, MakeStream());
    ASSIGN_OR_RETURN(lane->slots, AllocateLasting(kLaneSlots * sizeof(int32_t)));
    ASSIGN_OR_RETURN(lane->rows, AllocateLasting(kLaneBytes));
  }
  return memory;
}

absl::Status GpuMemory::AllowPeer(int peer) {
  int possible = 0;
  RETURN_IF_FAILED(cudaDeviceCanAccessPeer, &possible, peer, gpu_);
  if (possible == 0) return absl::OkStatus();
  RETURN_IF_FAILED(cudaSetDevice, peer);
  const cudaError_t enabled = cudaDeviceEnablePeerAccess(gpu_, 0);
  absl::Status status = ToStatus(enabled, "cudaDeviceEnablePeerAccess");
  if (!status.ok() && enabled != cudaErrorPeerAccessAlreadyEnabled) return status;
  const cudaMemAccessDesc access{{cudaMemLocationTypeDevice, peer},
                                 cudaMemAccessFlagsProtReadWrite};
  RETURN_IF_FAILED(cudaMemPoolSetAccess, pool_, &access, 1);
  return absl::OkStatus();
}

absl::Status GpuMemory::Probe() const {
  RETURN_IF_FAILED(cudaSetDevice, gpu_);
  const cudaError_t state = cudaStreamQuery(down_.stream.get());
  return state == cudaErrorNotReady ? absl::OkStatus() : ToStatus(state, "cudaStreamQuery");
}

// The stream-ordered allocator, because cudaFree would wait for a running pass.
absl::StatusOr<Buffer> GpuMemory::Allocate(size_t bytes) {
  RETURN_IF_FAILED(cudaSetDevice, gpu_);
  void* data = nullptr;
  RETURN_IF_FAILED(cudaMallocAsync, &data, std::max<size_t>(bytes, 1), up_.stream.get());
  Buffer buffer(static_cast<std::byte*>(data), [this](std::byte* block) {
    cudaSetDevice(gpu_);
    cudaFreeAsync(block, up_.stream.get());
  });
  RETURN_IF_FAILED(cudaStreamSynchronize, up_.stream.get());
  return buffer;
}

absl::StatusOr<bool> GpuMemory::Holds(const void* pointer) const {
  cudaPointerAttributes facts{};
  RETURN_IF_FAILED(cudaPointerGetAttributes, &facts, pointer);
  return facts.type == cudaMemoryTypeDevice && facts.device == gpu_;
}

absl::Status GpuMemory::Copy(void* to, const void* from, size_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  RETURN_IF_FAILED(cudaSetDevice, gpu_);
  ASSIGN_OR_RETURN(const bool inward, Holds(to));
  cudaStream_t stream = (inward ? up_ : down_).stream.get();
  RETURN_IF_FAILED(cudaMemcpyAsync, to, from, bytes, cudaMemcpyDefault, stream);
  RETURN_IF_FAILED(cudaStreamSynchronize, stream);
  return absl::OkStatus();
}

absl::Status GpuMemory::MoveRows(const RowTransfer& transfer, bool to_scattered) {
  if (transfer.slots.empty()) return absl::OkStatus();
  MEMSHIFT_CHECK(transfer.row_bytes <= kLaneBytes);
  RETURN_IF_FAILED(cudaSetDevice, gpu_);
  ASSIGN_OR_RETURN(const bool direct, Holds(transfer.packed));
  Lane& lane = to_scattered ? up_ : down_;
  const MutexLock lock(lane.mutex);
  const size_t step = std::min(kLaneSlots, kLaneBytes / transfer.row_bytes);
  absl::Status status;
  for (size_t first = 0; status.ok() && first < transfer.slots.size(); first += step) {
    RowTransfer piece = transfer;
    piece.slots = transfer.slots.subspan(first, std::min(step, transfer.slots.size() - first));
    piece.packed += first * transfer.packed_stride;
    status = QueueRows(lane, piece, to_scattered, direct);
  }
  status.Update(ToStatus(cudaStreamSynchronize(lane.stream.get()), "cudaStreamSynchronize"));
  return status;
}

absl::Status GpuMemory::QueueRows(Lane& lane, const RowTransfer& t, bool to_scattered,
                                  bool direct) {
  cudaStream_t stream = lane.stream.get();
  const int rows = t.slots.size();
  RETURN_IF_FAILED(cudaMemcpyAsync, lane.slots.get(), t.slots.data(), t.slots.size_bytes(),
                   cudaMemcpyDefault, stream);
  std::byte* packed = direct ? t.packed : lane.rows.get();
  const size_t stride = direct ? t.packed_stride : t.row_bytes;
  // A copy by rows is far slower than one of the same bytes in one piece.
  const auto copy = [&](void* to, size_t to_stride, const void* from, size_t from_stride) {
    return to_stride == from_stride
               ? cudaMemcpyAsync(to, from, rows * t.row_bytes, cudaMemcpyDefault, stream)
               : cudaMemcpy2DAsync(to, to_stride, from, from_stride, t.row_bytes, rows,
                                   cudaMemcpyDefault, stream);
  };
  const auto move = [&]<typename Unit>(Unit) {
    return Launch(
        gpu::MoveRows<Unit>{t.scattered, t.scattered_stride, As<int32_t>(lane.slots), packed,
                            stride, rows, static_cast<int>(t.row_bytes), to_scattered},
        stream);
  };
  const size_t offsets = reinterpret_cast<uintptr_t>(t.scattered) | t.scattered_stride |
                         reinterpret_cast<uintptr_t>(packed) | stride | t.row_bytes;
  if (!direct && to_scattered) RETURN_IF_FAILED(copy, packed, stride, t.packed, t.packed_stride);
  RETURN_IF_ERROR(
      ToStatus(offsets % sizeof(Bf16s) == 0 ? move(Bf16s{}) : move(Bf16{}), "moving rows"));
  if (!direct && !to_scattered) RETURN_IF_FAILED(copy, t.packed, t.packed_stride, packed, stride);
  return absl::OkStatus();
}

absl::Status GpuMemory::Quantize(const QuantizeOp& op) {
  ASSIGN_OR_RETURN(const Buffer squares, Allocate(sizeof(float) * op.blocks() * op.head_dim));
  cudaStream_t stream = down_.stream.get();
  const EachChannel channels{op, As<float>(squares)};
  cudaError_t error = Launch(MeasureChannels{channels}, stream);
  if (error == cudaSuccess) error = Launch(ScaleChannels{channels}, stream);
  if (error == cudaSuccess) error = Launch(QuantizeTokens{op}, stream);
  absl::Status status = ToStatus(error, "quantizing");
  status.Update(ToStatus(cudaStreamSynchronize(stream), "quantizing"));
  return status;
}

absl::StatusOr<SharedBuffer> GpuMemory::AllocateShared(size_t bytes) {
  RETURN_IF_FAILED(cudaSetDevice, gpu_);
  // A handle exposes whole 2 MiB pages, so they must hold nothing else.
  constexpr size_t kPage = 2 << 20;
  ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> buffer,
                   AllocateLasting((bytes + kPage - 1) / kPage * kPage));
  cudaIpcMemHandle_t handle{};
  RETURN_IF_FAILED(cudaIpcGetMemHandle, &handle, buffer.get());
  const std::string name(handle.reserved, sizeof handle.reserved);
  const MutexLock lock(Own().mutex);
  std::erase_if(Own().buffers, [](const auto& entry) { return entry.second.expired(); });
  Own().buffers[name] = buffer;
  return SharedBuffer{Hold(buffer), name};
}

absl::StatusOr<Buffer> GpuMemory::OpenShared(const std::string& name) {
  cudaIpcMemHandle_t handle{};
  if (name.size() != sizeof handle.reserved) return InvalidArgument("not a CUDA IPC handle");
  if (const MutexLock lock(Own().mutex); Own().buffers.contains(name)) {
    if (const auto own = Own().buffers[name].lock()) return Hold(own);
  }
  std::memcpy(handle.reserved, name.data(), name.size());
  RETURN_IF_FAILED(cudaSetDevice, gpu_);
  void* data = nullptr;
  RETURN_IF_FAILED(cudaIpcOpenMemHandle, &data, handle, cudaIpcMemLazyEnablePeerAccess);
  return Buffer(static_cast<std::byte*>(data), [gpu = gpu_](std::byte* block) {
    cudaSetDevice(gpu);
    cudaIpcCloseMemHandle(block);
  });
}

}  // namespace memshift::gpu
