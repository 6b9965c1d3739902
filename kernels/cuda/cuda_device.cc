#include "kernels/cuda/cuda_device.h"

#include <algorithm>

namespace memshift::gpu {
namespace {

constexpr int kMostRequests = 1 << 14;  // of one attention launch
constexpr int kMostSplits = 32;
constexpr int kDecodeSplits = 16;
constexpr int kLeastSplitKeys = 256;
constexpr int kFewRows = 4;  // of a coded product, for each expert

struct CudaMatrix : Matrix {
  size_t bytes() const override { return sizeof(Bf16) * shape.outputs * shape.inputs; }
  std::optional<SharedMatrix> shared() const override {
    if (handle.empty()) return std::nullopt;
    return SharedMatrix{handle, shape.outputs, shape.inputs};
  }

  Buffer weights;
  std::string handle;  // empty where the system has no CUDA IPC
  Buffer bias;
  MatrixSource shape;  // without its pointers
};

}  // namespace

absl::StatusOr<std::unique_ptr<CudaDevice>> CudaDevice::Open(int gpu, Program& program) {
  std::unique_ptr<CudaDevice> device(new CudaDevice(gpu, program));
  ASSIGN_OR_RETURN(device->memory_, GpuMemory::Open(gpu));
  RETURN_IF_FAILED(cudaSetDevice, gpu);
  ASSIGN_OR_RETURN(device->stream_, MakeStream());
  ASSIGN_OR_RETURN(device->multiplier_, Multiplier::Open());
  RETURN_IF_ERROR(device->AllocateAttention());
  return device;
}

absl::Status CudaDevice::AllocateAttention() {
  int major = 0;
  RETURN_IF_FAILED(cudaDeviceGetAttribute, &major, cudaDevAttrComputeCapabilityMajor, gpu_);
  is_hopper_ = major == 9;
  RETURN_IF_FAILED(cudaDeviceGetAttribute, &processors_, cudaDevAttrMultiProcessorCount, gpu_);
  const auto allocate = [this]<typename T>(T*& field, size_t count) {
    ASSIGN_OR_RETURN(attention_buffers_.emplace_back(), Allocate(count * sizeof(T)));
    field = As<T>(attention_buffers_.back());
    return absl::OkStatus();
  };
  AttentionRequests& r = attention_.requests;
  for (int32_t** field : {&r.own_index, &r.zeros, &r.first_row, &r.rows, &r.first_out_row,
                          &r.first_key, &r.keys, &r.first_slot}) {
    RETURN_IF_ERROR(allocate(*field, kMostRequests + 1));
  }
  RETURN_IF_ERROR(allocate(r.has_keys, kMostRequests));
  RETURN_IF_ERROR(allocate(attention_.log2_sums, partial_queries()));
  return allocate(attention_.partial_out, partial_queries() * kLargestHead);
}

absl::StatusOr<std::unique_ptr<Matrix>> CudaDevice::MakeMatrix(const MatrixSource& source) {
  // cuBLASLt takes a bias in the output's type.
  MEMSHIFT_CHECK(source.bias == nullptr || source.output_type == DataType::kBf16);
  auto matrix = std::make_unique<CudaMatrix>();
  matrix->shape = {nullptr, nullptr, source.outputs, source.inputs, source.output_type};
  if (auto shared = AllocateShared(matrix->bytes()); shared.ok()) {
    matrix->weights = std::move(shared->buffer);
    matrix->handle = std::move(shared->handle);
  } else {
    ASSIGN_OR_RETURN(matrix->weights, Allocate(matrix->bytes()));
  }
  RETURN_IF_ERROR(Copy(matrix->weights.get(), source.weights, matrix->bytes()));
  if (source.bias != nullptr) {
    ASSIGN_OR_RETURN(matrix->bias, Allocate(sizeof(Bf16) * source.outputs));
    RETURN_IF_ERROR(Copy(matrix->bias.get(), source.bias, sizeof(Bf16) * source.outputs));
  }
  return matrix;
}

void CudaDevice::Run(const MatMulOp& op) {
  const auto& matrix = static_cast<const CudaMatrix&>(*op.matrix);
  program_.most_rows = std::max(program_.most_rows, op.in.rows);
  program_.Add(
      gpu_,
      Product{As<Bf16>(matrix.weights), As<Bf16>(matrix.bias), op.in.data, op.out.data, op.in.rows,
              matrix.shape.outputs, matrix.shape.inputs, matrix.shape.output_type},
      [this](const Product& product) { return multiplier_->Queue(product, stream()); });
}

void CudaDevice::Run(const CodedProductOp& op) {
  const int rows = op.out.rows / std::max(op.routes.chosen, 1);
  program_.most_rows = std::max(program_.most_rows, rows);
  const bool few = op.out.rows <= kFewRows * std::max(op.routes.experts / 2, 1);
  few ? Queue(CodedProduct{op}) : QueueTiled(CodedProduct{op});
}

void CudaDevice::Run(const RouteOp& op) {
  Queue(ChooseExperts{op});
  Queue(PlacePairs{op});
}

void CudaDevice::Run(const RecurOp& op) {
  Queue(Convolve{{op}});
  Queue(KeepInputs{{op}});
  Queue(DeltaRule{op});
}

void CudaDevice::Run(const AttendOp& op) {
  const int work = op.tile_count * op.shape.query_heads;
  const bool tiles_are_full = 2 * op.rows >= op.tile_count * kAttentionTileRows;
  const bool is_plain =
      op.window == 0 && op.sinks == nullptr && !op.keeps_sums && op.shape.head_dim < kLargestHead;
  if (is_hopper_ && is_plain && tiles_are_full && 3 * work >= processors_) {
    return program_.Add(gpu_, op, [this, work](const AttendOp& queued) {
      return ToStatus(LaunchHopperAttention(queued, std::min(work, processors_), stream()),
                      "attention");
    });
  }
  const int most_rows = std::min(kAttentionTileRows, op.rows - op.tile_count + 1);  // of a tile
  AttentionJob job = ShapeAttention(op, most_rows);
  const int step = kMostRequests / (job.parts * job.splits);
  for (int first = 0; first < op.tile_count; first += step) {
    job.op.tiles = op.tiles + first;
    job.op.tile_count = std::min(step, op.tile_count - first);
    Queue(PlanAttention{job});
    program_.Add(gpu_, job, [this](const AttentionJob& queued) {
      return ToStatus(LaunchAttention(queued, stream()), "attention");
    });
    if (job.splits > 1) Queue(MergeAttention{job, std::min(most_rows, job.part_rows())});
  }
  if (job.splits > 1 || op.sinks == nullptr) return;
  Queue(AddSinks{op});
  if (op.keeps_sums) Queue(AddSinksToSums{op});
}

void CudaDevice::Run(const ScanPagesOp& op) {
  Queue(EstimateWeights{{op}});
  Queue(FetchKeys{{op}});
  Queue(SumPageValues{{op}});
  Queue(MergePages{{op}});
  Queue(CountFetched{{op}});
}

void CudaDevice::Run(const DrawOp& op) {
  Queue(DrawInColumns{op});
  Queue(DrawInRows{op});
  Queue(WeighDraws{op});
}

// The number of keys plays no part here, so that one graph serves every step of a decode.
AttentionJob CudaDevice::ShapeAttention(const AttendOp& op, int most_rows) const {
  AttentionJob job = attention_;
  job.op = op;
  const bool few = most_rows * op.shape.group() <= kSmallBlockQueries;
  job.block_queries = few                                 ? kSmallBlockQueries
                      : op.shape.head_dim == kLargestHead ? kWideBlockQueries
                                                          : kAttentionBlockQueries;
  job.parts = (most_rows + job.part_rows() - 1) / job.part_rows();
  const int blocks = std::max(op.tile_count, op.rows / job.part_rows()) * op.shape.kv_heads;
  job.splits = 2 * processors_ / blocks;
  job.split_step = kLeastSplitKeys;
  if (few && job.splits < kDecodeSplits) {
    // The streams fill the GPU, but one that is far longer than the rest must not hold them up.
    job.splits = kDecodeSplits;
    job.split_step = 4 * kLeastSplitKeys;
  }
  const int room = partial_queries() / (op.rows * op.shape.query_heads);
  job.splits = std::clamp(std::min(job.splits, room), 1, kMostSplits);
  return job;
}

void CudaDevice::Run(const LoadChunksOp& op) {
  // The largest heads would not fit the tiled kernel's shared memory.
  op.fit.group_count > 0 && op.batch.shape.head_dim < kLargestHead ? QueueTiled(LoadChunks{op})
                                                                   : Queue(LoadChunks{op});
}

void CudaDevice::Run(const AttentionMassOp& op) {
  Queue(SumWeights{{op}});
  Queue(AddMass{{op}});
}

void CudaDevice::Run(const CenterOp& op) {
  Queue(ReadFeatures{op});
  Queue(SubtractMeans{op});
  Queue(SumSpreads{op});
}

void CudaDevice::Run(const SolveOp& op) {
  Queue(ApplyKernels{op});
  for (int step = -1; step < op.fit.most_samples; ++step) Queue(Eliminate{op, step});
  Queue(Coefficients{op});
}

void CudaDevice::Run(const GatherOp& op) {
  const size_t stride = op.out.columns;
  Queue(MoveRows<Bf16s>{const_cast<std::byte*>(op.in.data), stride, op.indices, op.out.data, stride,
                        op.out.rows, op.out.columns, false});
}

}  // namespace memshift::gpu
