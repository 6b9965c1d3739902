#include "kernels/cpu/cpu_backend.h"

#include <omp.h>
#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/panel_math.h"
#include "kernels/cpu/quantize.h"
#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/vector_math.h"

namespace memshift {
namespace {

class CpuDevice final : public Device {
 public:
  CpuDevice(bool bf16, bool integers, int threads)
      : bf16_(bf16), integers_(integers), threads_(threads) {}

  absl::StatusOr<Buffer> Allocate(size_t bytes) override {
    // Large blocks get their own mapping: freeing one returns it to the system, and huge pages
    // make its first touch several times faster.
    if (bytes < (1 << 20)) {
      if (void* data = std::aligned_alloc(64, bytes / 64 * 64 + 64)) {
        return Buffer(static_cast<std::byte*>(data), [](std::byte* block) { std::free(block); });
      }
    } else if (void* data =
                   mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
               data != MAP_FAILED) {
      madvise(data, bytes, MADV_HUGEPAGE);
      return Buffer(static_cast<std::byte*>(data),
                    [bytes](std::byte* block) { munmap(block, bytes); });
    }
    return ResourceExhausted("out of memory: cannot allocate {} bytes", bytes);
  }

  void MakeResident(const Buffer& buffer, size_t bytes) override {
    madvise(buffer.get(), bytes, MADV_POPULATE_WRITE);
  }

  absl::Status Copy(void* to, const void* from, size_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }

  absl::Status ReadRows(const RowTransfer& transfer) override {
    ForEachRun(transfer, [](std::byte* scattered, std::byte* packed, size_t bytes) {
      std::memcpy(packed, scattered, bytes);
    });
    return absl::OkStatus();
  }

  absl::Status WriteRows(const RowTransfer& transfer) override {
    ForEachRun(transfer, [](std::byte* scattered, std::byte* packed, size_t bytes) {
      std::memcpy(scattered, packed, bytes);
    });
    return absl::OkStatus();
  }

  absl::Status Quantize(const QuantizeOp& op) override {
    cpu::Quantize(op);
    return absl::OkStatus();
  }

  absl::StatusOr<std::unique_ptr<Matrix>> MakeMatrix(const MatrixSource& source) override {
    omp_set_num_threads(threads_);
    auto matrix = multiplier_->Pack(source);
    // Passes run on another thread, with a team of its own. If this thread's team stayed, libgomp
    // would count more threads than cores, and sleep at every barrier where it should spin.
    omp_pause_resource_all(omp_pause_soft);
    return matrix;
  }

  int AttentionTileRows(const HeadShape& shape) const override {
    return cpu::AttentionTileRows(shape);
  }

  void Run(const MatMulOp& op) override { status_.Update(multiplier_->Multiply(op)); }
  void Run(const AttendOp& op) override {
    op.decodes ? cpu::AttendLoneRows(op) : cpu::Attend(op, bf16_);
  }
  void Run(const EmbedOp& op) override { cpu::Compute(op); }
  void Run(const AddNormOp& op) override { cpu::Compute(op); }
  void Run(const NormalizeHeadsOp& op) override { cpu::Compute(op); }
  void Run(const RotateAndStoreOp& op) override { cpu::Compute(op); }
  void Run(const ActivateOp& op) override { cpu::Compute(op); }
  void Run(const NormalizeOp& op) override { cpu::Compute(op); }
  void Run(const CodedProductOp& op) override {
    CodedProductOp allowed = op;
    allowed.weights.coding.rounds_inputs &= integers_;
    cpu::Compute(allowed, bf16_);
  }
  void Run(const RouteOp& op) override { cpu::Compute(op); }
  void Run(const CombineOp& op) override { cpu::Compute(op); }
  void Run(const RecurOp& op) override { cpu::Compute(op); }
  void Run(const GateOp& op) override { cpu::Compute(op); }
  void Run(const GatherOp& op) override { cpu::Compute(op); }
  void Run(const EncodeChunksOp& op) override { cpu::Compute(op); }
  void Run(const MeanResidualsOp& op) override { cpu::Compute(op); }
  void Run(const LoadChunksOp& op) override { cpu::Compute(op); }
  void Run(const DivergenceOp& op) override { cpu::Compute(op); }
  void Run(const RankTokensOp& op) override { cpu::Compute(op); }
  void Run(const AttentionMassOp& op) override { cpu::Compute(op); }
  void Run(const CenterOp& op) override { cpu::Compute(op); }
  void Run(const SimilarityOp& op) override { cpu::Compute(op); }
  void Run(const SolveOp& op) override { cpu::Compute(op); }
  void Run(const SampleResidualsOp& op) override { cpu::Compute(op); }
  void Run(const MeanQueriesOp& op) override { cpu::Compute(op); }
  void Run(const SumKeysOp& op) override { cpu::Compute(op); }
  void Run(const SaveRowsOp& op) override { cpu::Compute(op); }
  void Run(const ExpandRowsOp& op) override { cpu::Compute(op); }
  void Run(const ScanPagesOp& op) override { cpu::Compute(op); }

  absl::Status TakeStatus() { return std::exchange(status_, absl::OkStatus()); }

 private:
  // Visits the rows, joining neighbours that are contiguous on both sides.
  template <typename Visit>
  static void ForEachRun(const RowTransfer& t, const Visit& visit) {
    const bool dense = t.scattered_stride == t.row_bytes && t.packed_stride == t.row_bytes;
    for (size_t first = 0, end = 0; first < t.slots.size(); first = end) {
      end = first + 1;
      while (dense && end < t.slots.size() && t.slots[end] == t.slots[end - 1] + 1) ++end;
      visit(t.scattered + t.slots[first] * t.scattered_stride, t.packed + first * t.packed_stride,
            (end - first) * t.row_bytes);
    }
  }

  const bool bf16_;
  const bool integers_;
  const int threads_;
  const std::unique_ptr<cpu::Multiplier> multiplier_ = bf16_ && cpu::HasBf16Tiles()
                                                           ? cpu::MakeOneDnnMultiplier(*this)
                                                           : cpu::MakePanelMultiplier(*this, bf16_);
  absl::Status status_;
};

class CpuBackend final : public Backend {
 public:
  explicit CpuBackend(const CpuOptions& options)
      : threads_(options.threads > 0 ? options.threads : omp_get_max_threads()) {
    const bool bf16 = options.allow_bf16 && cpu::HasBf16();
    traits_ = {.name = fmt::format("cpu ({}, {} threads)", bf16 ? "bf16" : "f32", threads_),
               .remark = options.remark,
               .feed_forward_rows = 256,
               .batch_rows = 1024,
               .break_even_tokens = 16,
               .default_kv_bytes = 1 << 30,
               .scanning_rows = 256,
               .panel_width = cpu::Panels().width};
    for (int rank = 0; rank < options.ranks; ++rank) {
      devices_.push_back(std::make_unique<CpuDevice>(bf16, options.allow_integers, threads_));
    }
  }

  const BackendTraits& traits() const override { return traits_; }
  int ranks() const override { return devices_.size(); }
  Device& device(int rank) override { return *devices_[rank]; }

  absl::StatusOr<Buffer> AllocateHost(size_t bytes) override { return device(0).Allocate(bytes); }

  absl::Status Execute(const std::function<void()>& queue, const MarkHandler& on_mark) override {
    omp_set_num_threads(threads_);
    on_mark_ = &on_mark;
    queue();
    absl::Status status;
    for (const auto& device : devices_) status.Update(device->TakeStatus());
    return status;
  }

  void AllReduce(std::span<const NumberView> arrays) override {
    std::vector<float> sum(arrays[0].size());
    for (const NumberView& array : arrays) {
      if (array.type == DataType::kBf16) {
        cpu::Math().add(static_cast<Bf16*>(array.data), sum.size(), sum.data());
      } else {
        for (size_t i = 0; i < sum.size(); ++i) sum[i] += static_cast<float*>(array.data)[i];
      }
    }
    for (const NumberView& array : arrays) {
      if (array.type == DataType::kBf16) {
        cpu::Math().narrow(sum.data(), sum.size(), static_cast<Bf16*>(array.data));
      } else {
        std::ranges::copy(sum, static_cast<float*>(array.data));
      }
    }
  }

  void Mark(int mark) override { (*on_mark_)(mark); }

 private:
  const int threads_;
  BackendTraits traits_;
  std::vector<std::unique_ptr<CpuDevice>> devices_;
  const MarkHandler* on_mark_ = nullptr;
};

}  // namespace

std::unique_ptr<Backend> MakeCpuBackend(const CpuOptions& options) {
  return std::make_unique<CpuBackend>(options);
}

}  // namespace memshift
