// The interface between the forward pass and the hardware.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/chunk_layout.h"
#include "kernels/draw_ops.h"
#include "kernels/expert_ops.h"
#include "kernels/fit_ops.h"
#include "kernels/ops.h"
#include "kernels/page_ops.h"
#include "kernels/recurrent_ops.h"
#include "kernels/session_ops.h"

namespace memshift {

// Device memory, aligned for any operation. It must not outlive its device.
using Buffer = std::unique_ptr<std::byte, std::function<void(std::byte*)>>;

template <typename T>
T* As(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

// A buffer with its type. It may be null.
template <typename T>
struct Tensor {
  T* data() const { return As<T>(buffer); }

  Buffer buffer;
};

// Device memory that another process on this host can open by its handle.
struct SharedBuffer {
  Buffer buffer;
  std::string handle;
};

// The same of bf16 weights, as [outputs, inputs].
struct SharedMatrix {
  std::string handle;
  int outputs;
  int inputs;
};

// A weight matrix and its bias, in the layout that its device multiplies fastest.
class Matrix {
 public:
  virtual ~Matrix() = default;
  virtual size_t bytes() const = 0;
  virtual std::optional<SharedMatrix> shared() const { return std::nullopt; }
};

// Host memory that a Matrix is made from.
struct MatrixSource {
  const Bf16* weights;  // [outputs, inputs]
  const Bf16* bias;     // [outputs], or null
  int outputs;
  int inputs;
  DataType output_type = DataType::kBf16;
};

// out = in * transpose(weights) + bias
struct MatMulOp {
  const Matrix* matrix;
  MatrixView<const Bf16> in;  // [rows, inputs]
  NumberView out;             // [rows, outputs] of the matrix's output type
};

// Scattered rows of device memory, and evenly spaced rows that mirror them.
struct RowTransfer {
  std::byte* scattered;
  size_t scattered_stride;
  std::span<const int32_t> slots;  // host memory
  std::byte* packed;               // host memory, or memory of this kind of device
  size_t packed_stride;
  size_t row_bytes;
};

// One CPU or GPU.
class Device {
 public:
  virtual ~Device() = default;

  // Memory. Any thread may call these, also during a pass; they return when the work is done.

  // The contents are undefined. Lack of memory is RESOURCE_EXHAUSTED.
  virtual absl::StatusOr<Buffer> Allocate(size_t bytes) = 0;
  // Pays now for the first touch of memory that the system would hand over page by page.
  virtual void MakeResident(const Buffer& /*buffer*/, size_t /*bytes*/) {}
  // Either side may be host memory.
  virtual absl::Status Copy(void* to, const void* from, size_t bytes) = 0;
  virtual absl::Status ReadRows(const RowTransfer& transfer) = 0;
  virtual absl::Status WriteRows(const RowTransfer& transfer) = 0;
  virtual absl::Status Quantize(const QuantizeOp& op) = 0;

  virtual absl::StatusOr<SharedBuffer> AllocateShared(size_t /*bytes*/) {
    return absl::UnimplementedError("this device shares no memory");
  }
  virtual absl::StatusOr<Buffer> OpenShared(const std::string& /*handle*/) {
    return absl::UnimplementedError("this device shares no memory");
  }

  // Work. One thread at a time. Operations run in order, perhaps after the call has returned,
  // and report failure through Backend::Execute.

  virtual absl::StatusOr<std::unique_ptr<Matrix>> MakeMatrix(const MatrixSource& source) = 0;
  virtual int AttentionTileRows(const HeadShape& shape) const = 0;

  virtual void Run(const EmbedOp& op) = 0;
  virtual void Run(const AddNormOp& op) = 0;
  virtual void Run(const MatMulOp& op) = 0;
  virtual void Run(const NormalizeHeadsOp& op) = 0;
  virtual void Run(const RotateAndStoreOp& op) = 0;
  virtual void Run(const AttendOp& op) = 0;
  virtual void Run(const ActivateOp& op) = 0;
  virtual void Run(const NormalizeOp& op) = 0;
  virtual void Run(const CodedProductOp& op) = 0;
  virtual void Run(const RouteOp& op) = 0;
  virtual void Run(const CombineOp& op) = 0;
  virtual void Run(const RecurOp& op) = 0;
  virtual void Run(const GateOp& op) = 0;
  virtual void Run(const GatherOp& op) = 0;
  virtual void Run(const EncodeChunksOp& op) = 0;
  virtual void Run(const MeanResidualsOp& op) = 0;
  virtual void Run(const LoadChunksOp& op) = 0;
  virtual void Run(const DivergenceOp& op) = 0;
  virtual void Run(const RankTokensOp& op) = 0;
  virtual void Run(const AttentionMassOp& op) = 0;
  virtual void Run(const CenterOp& op) = 0;
  virtual void Run(const SimilarityOp& op) = 0;
  virtual void Run(const SolveOp& op) = 0;
  virtual void Run(const SampleResidualsOp& op) = 0;
  virtual void Run(const MeanQueriesOp& op) = 0;
  virtual void Run(const SumKeysOp& op) = 0;
  virtual void Run(const SaveRowsOp& op) = 0;
  virtual void Run(const ExpandRowsOp& op) = 0;
  virtual void Run(const ScanPagesOp& op) = 0;
  virtual void Run(const DrawOp& /*op*/) {}  // only on a device with memory of its own
};

struct BackendTraits {
  std::string name;
  std::string remark;  // why a faster back end was passed over, or empty
  // The feed-forward block takes this many rows at a time, which bounds its scratch memory.
  int feed_forward_rows;
  // Requests are joined into one pass up to this many computed rows.
  int batch_rows;
  // With fewer reusable tokens than this, repair saves too little to be worth its error.
  int break_even_tokens;
  // Of each rank's memory, what a KV pool or the chunk cache takes unless told otherwise.
  int64_t default_kv_bytes;
  // Up to this many new tokens of a turn scan a session's pages. More expand them.
  int scanning_rows = 1;
  bool has_own_memory = false;
  int panel_width = 1;  // of a CodedMatrix that it multiplies

  // The shapes that its kernels take.
  std::vector<int> head_dims;  // empty for any multiple of 8
  int most_group = INT32_MAX;  // query heads per KV head
  int width_step = 1;

  // UNIMPLEMENTED names the first size that its kernels do not take.
  absl::Status Check(const HeadShape& heads, std::initializer_list<int> widths) const;
};

// The devices that one model is split across. One thread at a time drives them all.
class Backend {
 public:
  // Called with a mark's number once the work queued before it is done on every rank.
  using MarkHandler = std::function<void(int mark)>;

  virtual ~Backend() = default;

  virtual const BackendTraits& traits() const = 0;
  virtual int ranks() const = 0;
  virtual Device& device(int rank) = 0;

  // Any thread may call these two.
  // Host memory that every rank can read, and copies at full speed. Slow to get and to free.
  virtual absl::StatusOr<Buffer> AllocateHost(size_t bytes) = 0;
  // An error once the hardware has failed for good.
  virtual absl::Status Health() const { return absl::OkStatus(); }

  // Calls `queue`, which may only queue operations, sums and marks, and waits for all of them.
  virtual absl::Status Execute(const std::function<void()>& queue, const MarkHandler& on_mark) = 0;
  // Leaves in every rank's array the sum over all ranks.
  virtual void AllReduce(std::span<const NumberView> arrays) = 0;
  virtual void Mark(int mark) = 0;
};

}  // namespace memshift
