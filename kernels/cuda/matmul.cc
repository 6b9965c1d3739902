// cuBLAS is column-major, and so sees our row-major matrices transposed. It computes
//   out' [outputs, rows] = transpose(weights' [inputs, outputs]) * in' [inputs, rows],
// and adds the bias along the outputs.
#include "kernels/cuda/matmul.h"

namespace memshift::gpu {
namespace {

constexpr size_t kWorkspaceBytes = 32 << 20;  // What cuBLAS asks for on Hopper.
constexpr size_t kMostPlans = 4096;

absl::Status BlasStatus(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return absl::OkStatus();
  if (status == CUBLAS_STATUS_ALLOC_FAILED) return ResourceExhausted("out of GPU memory");
  return Internal("{}: {}", call, cublasLtGetStatusString(status));
}

#define RETURN_IF_BLAS_FAILED(function, ...) \
  RETURN_IF_ERROR(BlasStatus(function(__VA_ARGS__), #function))

template <typename T>
absl::Status Set(cublasLtMatmulDesc_t operation, cublasLtMatmulDescAttributes_t name, T value) {
  RETURN_IF_BLAS_FAILED(cublasLtMatmulDescSetAttribute, operation, name,
                        static_cast<const void*>(&value), sizeof value);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Multiplier>> Multiplier::Open() {
  auto multiplier = std::make_unique<Multiplier>();
  cublasLtHandle_t handle = nullptr;
  RETURN_IF_BLAS_FAILED(cublasLtCreate, &handle);
  multiplier->handle_.reset(handle);
  ASSIGN_OR_RETURN(multiplier->workspace_, AllocateLasting(kWorkspaceBytes));
  return multiplier;
}

absl::StatusOr<Multiplier::Plan> Multiplier::MakePlan(const Product& product) const {
  Plan plan{};
  cublasLtMatmulDesc_t operation = nullptr;
  RETURN_IF_BLAS_FAILED(cublasLtMatmulDescCreate, &operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
  plan.operation.reset(operation);
  RETURN_IF_ERROR(Set<int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, CUBLAS_OP_T));
  if (product.bias != nullptr) {
    RETURN_IF_ERROR(
        Set<uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    RETURN_IF_ERROR(Set<const void*>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias));
  }
  const auto lay = [](Layout& layout, cudaDataType type, int rows, int columns) {
    cublasLtMatrixLayout_t made = nullptr;
    RETURN_IF_BLAS_FAILED(cublasLtMatrixLayoutCreate, &made, type, rows, columns, rows);
    layout.reset(made);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(lay(plan.weights, CUDA_R_16BF, product.inputs, product.outputs));
  RETURN_IF_ERROR(lay(plan.in, CUDA_R_16BF, product.inputs, product.rows));
  RETURN_IF_ERROR(lay(plan.out, product.output_type == DataType::kBf16 ? CUDA_R_16BF : CUDA_R_32F,
                      product.outputs, product.rows));

  cublasLtMatmulPreference_t wishes = nullptr;
  RETURN_IF_BLAS_FAILED(cublasLtMatmulPreferenceCreate, &wishes);
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(wishes);
  const uint64_t workspace = kWorkspaceBytes;
  RETURN_IF_BLAS_FAILED(cublasLtMatmulPreferenceSetAttribute, wishes,
                        CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &workspace, sizeof workspace);
  const uint32_t sums_in_float = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  RETURN_IF_BLAS_FAILED(cublasLtMatmulPreferenceSetAttribute, wishes,
                        CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, &sums_in_float,
                        sizeof sums_in_float);
  int found = 0;
  RETURN_IF_BLAS_FAILED(cublasLtMatmulAlgoGetHeuristic, handle_.get(), operation,
                        plan.weights.get(), plan.in.get(), plan.out.get(), plan.out.get(), wishes,
                        1, &plan.choice, &found);
  if (found > 0) return plan;
  return Internal("cuBLASLt has no kernel for {} rows of {} by {}", product.rows, product.inputs,
                  product.outputs);
}

absl::Status Multiplier::Queue(const Product& product, cudaStream_t stream) {
  const std::tuple key(product.rows, product.outputs, product.inputs, product.bias != nullptr,
                       product.output_type);
  if (!plans_.contains(key)) {
    if (plans_.size() == kMostPlans) plans_.clear();
    ASSIGN_OR_RETURN(Plan made, MakePlan(product));
    plans_.emplace(key, std::move(made));
  }
  const Plan& plan = plans_.at(key);
  if (product.bias != nullptr) {
    RETURN_IF_ERROR(
        Set<const void*>(plan.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, product.bias));
  }
  const float one = 1;
  const float zero = 0;
  RETURN_IF_BLAS_FAILED(cublasLtMatmul, handle_.get(), plan.operation.get(), &one, product.weights,
                        plan.weights.get(), product.in, plan.in.get(), &zero, product.out,
                        plan.out.get(), product.out, plan.out.get(), &plan.choice.algo,
                        workspace_.get(), kWorkspaceBytes, stream);
  return absl::OkStatus();
}

}  // namespace memshift::gpu
