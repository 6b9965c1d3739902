#include "kernels/cuda/cuda_device.h"

#include <algorithm>

namespace memshift::gpu {
namespace {

constexpr int kMostRequests = 1 << 14;  // of one attention launch
constexpr int kMostSplits = 32;
constexpr int kLargestHead = 128;

struct CudaMatrix : Matrix {
  size_t bytes() const override { return sizeof(Bf16) * shape.outputs * shape.inputs; }

  Buffer weights;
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
  int processors = 0;
  RETURN_IF_FAILED(cudaDeviceGetAttribute, &processors, cudaDevAttrMultiProcessorCount, gpu_);
  attention_blocks_ = 2 * processors;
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
  // Keys are split only as far as all blocks run at once, which bounds the partial results.
  const size_t queries = attention_blocks_ * kAttentionBlockQueries;
  RETURN_IF_ERROR(allocate(attention_.log2_sums, queries));
  return allocate(attention_.partial_out, queries * kLargestHead);
}

absl::StatusOr<std::unique_ptr<Matrix>> CudaDevice::MakeMatrix(const MatrixSource& source) {
  // cuBLASLt takes a bias in the output's type.
  MEMSHIFT_CHECK(source.bias == nullptr || source.output_type == DataType::kBf16);
  auto matrix = std::make_unique<CudaMatrix>();
  matrix->shape = {nullptr, nullptr, source.outputs, source.inputs, source.output_type};
  ASSIGN_OR_RETURN(matrix->weights, Allocate(matrix->bytes()));
  RETURN_IF_ERROR(Copy(matrix->weights.get(), source.weights, matrix->bytes()));
  if (source.bias != nullptr) {
    ASSIGN_OR_RETURN(matrix->bias, Allocate(sizeof(Bf16) * source.outputs));
    RETURN_IF_ERROR(Copy(matrix->bias.get(), source.bias, sizeof(Bf16) * source.outputs));
  }
  return matrix;
}

void CudaDevice::Run(const MatMulOp& op) {
  const auto& matrix = static_cast<const CudaMatrix&>(*op.matrix);
  program_.most_rows = std::max(program_.most_rows, op.rows);
  program_.Add(gpu_,
               Product{As<Bf16>(matrix.weights), As<Bf16>(matrix.bias), op.in, op.out, op.rows,
                       matrix.shape.outputs, matrix.shape.inputs, matrix.shape.output_type},
               [this](const Product& product) { return multiplier_->Queue(product, stream()); });
}

void CudaDevice::Run(const AttendOp& op) {
  AttentionJob job = attention_;
  job.op = op;
  // The number of keys plays no part here, so that one graph serves every step of a decode.
  job.splits = std::clamp(attention_blocks_ / op.tile_count / op.shape.kv_heads, 1, kMostSplits);
  for (int first = 0; first < op.tile_count; first += kMostRequests) {
    job.op.tiles = op.tiles + first;
    job.op.tile_count = std::min(kMostRequests, op.tile_count - first);
    Queue(PlanAttention{job});
    program_.Add(gpu_, job, [this](const AttentionJob& queued) {
      return ToStatus(LaunchAttention(queued, stream()), "attention");
    });
  }
  if (job.splits > 1) Queue(MergeAttention{job, AttentionTileRows(op.shape)});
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
  const size_t stride = op.row_bytes;
  Queue(MoveRows<Bf16s>{static_cast<std::byte*>(const_cast<void*>(op.in)), stride, op.indices,
                        static_cast<std::byte*>(op.out), stride, op.rows, op.row_bytes, false});
}

}  // namespace memshift::gpu
