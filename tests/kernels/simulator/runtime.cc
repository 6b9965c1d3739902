// Streams, events, graphs and copies.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <deque>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "base/status.h"
#include "tests/kernels/simulator/simulator.h"

using Work = std::function<void()>;

struct CUstream_st {
  int gpu;
  std::deque<Work> waiting;
  uint64_t finished = 0;
  std::optional<std::vector<Work>> captured;
  std::atomic<bool> has_all_reduce = false;

  uint64_t end() const { return finished + waiting.size(); }
};

struct CUevent_st {
  int gpu;
  cudaStream_t stream = nullptr;
  uint64_t place = 0;
};

struct CUgraph_st {
  std::vector<Work> work;
};

struct CUgraphExec_st : CUgraph_st {};

namespace memshift::simulator {
namespace {

constexpr int kGpus = 4;

std::recursive_mutex mutex;
thread_local int current_gpu = 0;
thread_local bool capturing = false;
int graph_launches = 0;

struct Counts {
  std::atomic<uint64_t> host_bytes;
  std::atomic<uint64_t> waits;
  std::atomic<uint64_t> launches;  // A graph is one.
};

Counts& TheCounts() {
  static Counts* const counts = [] {
    const char* path = std::getenv("SIMULATOR_COUNTS");
    if (path == nullptr) return new Counts;
    const int file = open(path, O_RDWR | O_CREAT | O_TRUNC, 0600);
    MEMSHIFT_CHECK(ftruncate(file, sizeof(Counts)) == 0);
    return static_cast<Counts*>(mmap(nullptr, sizeof(Counts), PROT_WRITE, MAP_SHARED, file, 0));
  }();
  return *counts;
}

void RunUntil(cudaStream_t stream, uint64_t place) {
  while (stream->finished < place) {
    const Work work = std::move(stream->waiting.front());
    stream->waiting.pop_front();
    ++stream->finished;
    work();
  }
}

// Whether the file that this variable names exists.
bool IsRaised(const char* variable) {
  const char* file = std::getenv(variable);
  return file != nullptr && std::filesystem::exists(file);
}

cudaError_t Wait(cudaStream_t stream, std::optional<uint64_t> place = std::nullopt) {
  if (capturing) return cudaErrorStreamCaptureUnsupported;
  ++TheCounts().waits;
  while (stream->has_all_reduce && IsRaised("SIMULATOR_HANG"))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  const std::lock_guard lock(mutex);
  memory::SetReachable(true);
  RunUntil(stream, place.value_or(stream->end()));
  memory::SetReachable(false);
  return cudaSuccess;
}

cudaError_t Queue(cudaStream_t stream, Work work) {
  const std::lock_guard lock(mutex);
  if (stream->captured) {
    stream->captured->push_back(std::move(work));
  } else {
    stream->waiting.push_back(std::move(work));
  }
  return cudaSuccess;
}

cudaError_t Allocate(void** pointer, int gpu, size_t bytes) {
  if (capturing) return cudaErrorStreamCaptureUnsupported;
  const std::lock_guard lock(mutex);
  *pointer = memory::Allocate(gpu, bytes);
  return *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t Free(void* pointer) {
  const std::lock_guard lock(mutex);
  memory::Free(pointer);
  return cudaSuccess;
}

}  // namespace

cudaError_t Launch(cudaStream_t stream, std::initializer_list<const void*> pointers, Work work) {
  if (stream->gpu != current_gpu) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(mutex);
  for (const void* pointer : pointers) {
    if (pointer != nullptr && memory::GpuOf(pointer) != current_gpu) return cudaErrorIllegalAddress;
  }
  if (!capturing) ++TheCounts().launches;
  return Queue(stream, std::move(work));
}

void LaunchTogether(const std::vector<cudaStream_t>& streams, Work work) {
  const std::lock_guard lock(mutex);
  std::vector<uint64_t> places(streams.size());
  std::ranges::transform(streams, places.begin(), &CUstream_st::end);
  const auto once = std::make_shared<Work>(std::move(work));
  for (cudaStream_t stream : streams) {
    stream->has_all_reduce = true;
    Queue(stream, [streams, places, once] {
      for (size_t i = 0; i < streams.size(); ++i) RunUntil(streams[i], places[i]);
      if (*once) std::exchange(*once, nullptr)();
    });
  }
}

int GpuOf(cudaStream_t stream) { return stream->gpu; }

extern "C" {

int SimulatedGraphLaunches() { return graph_launches; }

cudaError_t cudaGetLastError() { return cudaSuccess; }

const char* cudaGetErrorString(cudaError_t error) {
  thread_local std::string text;
  return (text = fmt::format("simulated error {}", static_cast<int>(error))).c_str();
}

cudaError_t cudaGetDeviceCount(int* count) {
  *count = kGpus;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int gpu) {
  current_gpu = gpu;
  return gpu < kGpus ? cudaSuccess : cudaErrorInvalidDevice;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* facts, int /*gpu*/) {
  *facts = {.name = "simulator", .totalGlobalMem = memory::kGpuBytes, .major = 9};
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int /*gpu*/) {
  if (attribute == cudaDevAttrComputeCapabilityMajor) {
    *value = 9;
    return cudaSuccess;
  }
  *value = 32;  // Few enough that the tests' prompts reach every way of attending.
  return attribute == cudaDevAttrMultiProcessorCount ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t cudaDeviceCanAccessPeer(int* possible, int, int) {
  *possible = 1;
  return cudaSuccess;
}

cudaError_t cudaDeviceEnablePeerAccess(int peer, unsigned) {
  return peer == current_gpu ? cudaErrorInvalidDevice : cudaErrorPeerAccessAlreadyEnabled;
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t*, int) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAttribute(cudaMemPool_t, cudaMemPoolAttr, void*) { return cudaSuccess; }
cudaError_t cudaMemPoolSetAccess(cudaMemPool_t, const cudaMemAccessDesc*, size_t) {
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** pointer, size_t bytes) {
  return Allocate(pointer, current_gpu, bytes);
}
cudaError_t cudaMallocAsync(void** pointer, size_t bytes, cudaStream_t stream) {
  return Allocate(pointer, stream->gpu, bytes);
}
cudaError_t cudaFree(void* pointer) { return Free(pointer); }
cudaError_t cudaFreeAsync(void* pointer, cudaStream_t) { return Free(pointer); }

cudaError_t cudaHostAlloc(void** pointer, size_t bytes, unsigned) {
  *pointer = malloc(bytes);
  return *pointer == nullptr ? cudaErrorMemoryAllocation : cudaSuccess;
}

cudaError_t cudaFreeHost(void* pointer) {
  free(pointer);
  return cudaSuccess;
}

cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* facts, const void* pointer) {
  const std::lock_guard lock(mutex);
  facts->device = memory::GpuOf(pointer);
  facts->type = facts->device < 0 ? cudaMemoryTypeUnregistered : cudaMemoryTypeDevice;
  return cudaSuccess;
}

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t* handle, void* pointer) {
  const std::lock_guard lock(mutex);
  *handle = memory::Export(pointer);
  return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void** pointer, cudaIpcMemHandle_t handle, unsigned) {
  const std::lock_guard lock(mutex);
  *pointer = memory::Import(current_gpu, handle);
  return *pointer == nullptr ? cudaErrorInvalidResourceHandle : cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void* pointer) { return Free(pointer); }

cudaError_t cudaMemcpy2DAsync(void* to, size_t to_stride, const void* from, size_t from_stride,
                              size_t bytes, size_t rows, cudaMemcpyKind, cudaStream_t stream) {
  if (bytes > std::min(to_stride, from_stride)) return cudaErrorInvalidPitchValue;
  const std::lock_guard lock(mutex);
  if (memory::GpuOf(to) < 0 || memory::GpuOf(from) < 0) TheCounts().host_bytes += bytes * rows;
  return Queue(stream, [=] {
    for (size_t row = 0; row < rows; ++row) {
      std::memcpy(static_cast<char*>(to) + row * to_stride,
                  static_cast<const char*>(from) + row * from_stride, bytes);
    }
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return cudaMemcpy2DAsync(to, bytes, from, bytes, bytes, 1, kind, stream);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  *stream = new CUstream_st{current_gpu};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  MEMSHIFT_CHECK(stream->waiting.empty());
  delete stream;
  return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return Wait(stream); }

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  if (IsRaised("SIMULATOR_FAULT")) return cudaErrorIllegalAddress;
  const std::lock_guard lock(mutex);
  return stream->waiting.empty() ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st{current_gpu};
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  if (event->gpu != stream->gpu || capturing) return cudaErrorInvalidResourceHandle;
  const std::lock_guard lock(mutex);
  *event = {event->gpu, stream, stream->end()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) { return Wait(event->stream, event->place); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  capturing = true;
  stream->captured.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  capturing = false;
  *graph = new CUgraph_st{*std::exchange(stream->captured, std::nullopt)};
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* made, cudaGraph_t graph, unsigned long long) {
  *made = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  ++graph_launches;
  ++TheCounts().launches;
  for (const Work& work : graph->work) Queue(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graph) {
  delete graph;
  return cudaSuccess;
}

}  // extern "C"
}  // namespace memshift::simulator
