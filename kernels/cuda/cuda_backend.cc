#include <nccl.h>

#include <atomic>
#include <chrono>
#include <numeric>

#include "kernels/cuda/cuda_device.h"
#include "kernels/cuda/graph_cache.h"
#include "kernels/module.h"

namespace memshift::gpu {
namespace {

// Past this a pass keeps the GPU busier than its launches keep the host, and it is worth more that
// layers are announced one by one, which a graph's are not.
constexpr int kMostGraphRows = 256;

using Clock = std::chrono::steady_clock;

absl::Status NcclStatus(ncclResult_t result) {
  return result == ncclSuccess ? absl::OkStatus()
                               : Internal("NCCL: {}", ncclGetErrorString(result));
}

// One thread launches for all ranks, each on its own stream, and then waits once.
class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(double timeout) : timeout_(timeout) {}

  absl::Status Open(int ranks) {
    cudaDeviceProp facts{};
    for (int gpu = 0; gpu < ranks; ++gpu) {
      RETURN_IF_FAILED(cudaGetDeviceProperties, &facts, gpu);
      if (facts.major < 8) {
        return FailedPrecondition("{} lacks bf16: it takes compute capability 8.0", facts.name);
      }
      ASSIGN_OR_RETURN(devices_.emplace_back(), CudaDevice::Open(gpu, program_));
    }
    for (int pair = 0; pair < ranks * ranks; ++pair) {
      if (pair / ranks != pair % ranks) {
        RETURN_IF_ERROR(devices_[pair / ranks]->memory().AllowPeer(pair % ranks));
      }
    }
    events_.resize(ranks);
    // The three counts of rows are estimates: none has been tuned on a GPU.
    traits_ = {.name = fmt::format("cuda ({} x {})", ranks, facts.name),
               .feed_forward_rows = 8192,
               .batch_rows = 8192,
               .break_even_tokens = 256,
               .default_kv_bytes = static_cast<int64_t>(facts.totalGlobalMem / 8),
               .has_own_memory = true,
               .head_dims = {64, 128, kLargestHead},
               .most_group = kWideBlockQueries,
               .width_step = kPack};
    return ranks > 1 ? Connect() : absl::OkStatus();
  }

  const BackendTraits& traits() const override { return traits_; }
  int ranks() const override { return devices_.size(); }
  Device& device(int rank) override { return *devices_[rank]; }

  absl::StatusOr<Buffer> AllocateHost(size_t bytes) override {
    void* data = nullptr;
    if (!ToStatus(cudaHostAlloc(&data, bytes, cudaHostAllocPortable), "").ok()) {
      return ResourceExhausted("cannot pin {} bytes of host memory", bytes);
    }
    return Buffer(static_cast<std::byte*>(data), [](std::byte* block) { cudaFreeHost(block); });
  }

  // A fault that CUDA cannot recover from is returned by every later call, whatever caused it. A
  // rank that waits for a lost one in an all-reduce returns nothing, so only the clock tells of it.
  absl::Status Health() const override {
    if (pass_start_.load() < Clock::now() - timeout_)
      return Internal("the GPU has been in one pass for over {} seconds", timeout_.count());
    for (const auto& device : devices_) {
      if (const absl::Status status = device->memory().Probe(); !status.ok()) {
        return Internal("the GPU has failed, and only a new process can use it: {}",
                        Message(status));
      }
    }
    return absl::OkStatus();
  }

  absl::Status Execute(const std::function<void()>& queue, const MarkHandler& on_mark) override {
    program_ = {};
    queue();
    pass_start_ = Clock::now();
    absl::Status status = LaunchAndAnnounce(on_mark);
    // Also after a failure, since the caller may then free what the launched steps use.
    for (const auto& device : devices_) {
      status.Update(ToStatus(cudaStreamSynchronize(device->stream()), "a pass"));
    }
    pass_start_ = Clock::time_point::max();
    return status;
  }

  void AllReduce(std::span<const NumberView> arrays) override {
    const auto launch = [this, arrays = std::vector(arrays.begin(), arrays.end())] {
      if (links_.empty()) RETURN_IF_ERROR(Connect());
      RETURN_IF_ERROR(NcclStatus(ncclGroupStart()));
      absl::Status status;
      for (int rank = 0; rank < ranks(); ++rank) {
        const NumberView& own = arrays[rank];
        status.Update(NcclStatus(ncclAllReduce(
            own.data, own.data, own.size(), own.type == DataType::kBf16 ? ncclBfloat16 : ncclFloat,
            ncclSum, links_[rank].get(), devices_[rank]->stream())));
      }
      status.Update(NcclStatus(ncclGroupEnd()));
      return status;
    };
    // NCCL warns that graphs can deadlock a thread that drives several GPUs.
    program_.most_rows = INT32_MAX;
    program_.steps.push_back({0, launch});
  }

  void Mark(int mark) override {
    const size_t index = program_.marks.size();
    program_.marks.push_back(mark);
    for (int rank = 0; rank < ranks(); ++rank) {
      program_.steps.push_back({rank, [this, rank, index] { return Record(rank, index); }, true});
    }
  }

 private:
  absl::Status Connect() {
    std::vector<int> gpus(ranks());
    std::iota(gpus.begin(), gpus.end(), 0);
    std::vector<ncclComm_t> links(ranks());
    RETURN_IF_ERROR(NcclStatus(ncclCommInitAll(links.data(), ranks(), gpus.data())));
    for (ncclComm_t link : links) links_.emplace_back(link);
    return absl::OkStatus();
  }

  absl::Status Record(int rank, size_t index) {
    if (index == events_[rank].size()) {
      cudaEvent_t event = nullptr;
      RETURN_IF_FAILED(cudaEventCreateWithFlags, &event, cudaEventDisableTiming);
      events_[rank].emplace_back(event);
    }
    RETURN_IF_FAILED(cudaEventRecord, events_[rank][index].get(), devices_[rank]->stream());
    return absl::OkStatus();
  }

  absl::Status LaunchAndAnnounce(const MarkHandler& on_mark) {
    RETURN_IF_FAILED(cudaSetDevice, 0);
    cudaStream_t first = devices_[0]->stream();
    const bool small = ranks() == 1 && program_.most_rows <= kMostGraphRows;
    if (cudaGraphExec_t graph = small ? graphs_.Find(program_, first) : nullptr) {
      RETURN_IF_FAILED(cudaGraphLaunch, graph, first);
      RETURN_IF_FAILED(cudaStreamSynchronize, first);
      for (const int mark : program_.marks) on_mark(mark);
      return absl::OkStatus();
    }
    for (const Program::Step& step : program_.steps) {
      if (ranks() > 1) RETURN_IF_FAILED(cudaSetDevice, step.rank);
      RETURN_IF_ERROR(step.launch());
    }
    for (size_t index = 0; index < program_.marks.size(); ++index) {
      for (const auto& events : events_)
        RETURN_IF_FAILED(cudaEventSynchronize, events[index].get());
      on_mark(program_.marks[index]);
    }
    return absl::OkStatus();
  }

  const std::chrono::duration<double> timeout_;
  std::atomic<Clock::time_point> pass_start_ = Clock::time_point::max();
  BackendTraits traits_;
  Program program_;
  std::vector<std::unique_ptr<CudaDevice>> devices_;
  std::vector<std::vector<Event>> events_;  // by rank and mark
  std::vector<Owned<ncclComm_t, ncclCommDestroy>> links_;
  GraphCache graphs_;
};

absl::StatusOr<std::unique_ptr<Backend>> OpenCuda(const BackendOptions& options) {
  const int ranks = options.ranks;
  int gpus = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&gpus); error != cudaSuccess || gpus == 0) {
    return NotFound("no usable GPU: {}", cudaGetErrorString(error));
  }
  if (gpus < ranks)
    return InvalidArgument("{} ranks need as many GPUs, but there are {}", ranks, gpus);
  auto backend = std::make_unique<CudaBackend>(options.timeout);
  RETURN_IF_ERROR(backend->Open(ranks));
  return backend;
}

}  // namespace
}  // namespace memshift::gpu

void MemshiftOpenBackend(const memshift::BackendOptions& options,
                         absl::StatusOr<std::unique_ptr<memshift::Backend>>* result) {
  *result = memshift::gpu::OpenCuda(options);
}
