// cuBLASLt and NCCL, as their manuals define the calls that the back end makes.
#include <cublasLt.h>
#include <nccl.h>

#include <cstring>
#include <vector>

#include "kernels/bf16.h"
#include "tests/kernels/simulator/simulator.h"

struct ncclComm {
  int gpu;
  int ranks;
};

namespace memshift::simulator {
namespace {

// Column-major.
struct Layout {
  cudaDataType type;
  int64_t rows;
  int64_t columns;
  int64_t stride;
};

struct Operation {
  int32_t transposes_a = CUBLAS_OP_N;
  uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

float Read(const void* values, bool bf16, size_t i) {
  return bf16 ? ToFloat(static_cast<const Bf16*>(values)[i]) : static_cast<const float*>(values)[i];
}

void Write(void* values, bool bf16, size_t i, float value) {
  if (bf16) {
    static_cast<Bf16*>(values)[i] = ToBf16(value);
  } else {
    static_cast<float*>(values)[i] = value;
  }
}

template <typename T, typename Handle>
cublasStatus_t Make(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T>
cublasStatus_t Destroy(void* handle) {
  delete static_cast<T*>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

struct Summand {
  const void* in;
  void* out;
  size_t count;
  bool bf16;
  int ranks;
};

thread_local std::vector<Summand> group;
thread_local std::vector<cudaStream_t> group_streams;

}  // namespace

extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t) { return "simulated error"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return Make(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Destroy<int>(handle); }
cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* made) {
  return Make(made, 0);
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t made) {
  return Destroy<int>(made);
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t made) {
  return Destroy<Operation>(made);
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t made) {
  return Destroy<Layout>(made);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* made, cublasComputeType_t,
                                        cudaDataType_t) {
  return Make(made, Operation{});
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* made, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t stride) {
  return Make(made,
              Layout{type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), stride});
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void*, size_t size) {
  const size_t wanted = name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES ? 8 : 4;
  return size == wanted ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INVALID_VALUE;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, size_t size) {
  auto& operation = *reinterpret_cast<Operation*>(handle);
  const auto set = [&](auto& field) {
    if (size != sizeof field) return CUBLAS_STATUS_INVALID_VALUE;
    std::memcpy(static_cast<void*>(&field), value, size);
    return CUBLAS_STATUS_SUCCESS;
  };
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return set(operation.transposes_a);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return set(operation.epilogue);
  return name == CUBLASLT_MATMUL_DESC_BIAS_POINTER ? set(operation.bias)
                                                   : CUBLAS_STATUS_NOT_SUPPORTED;
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t, cublasLtMatmulDesc_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
                                              cublasLtMatmulPreference_t, int,
                                              cublasLtMatmulHeuristicResult_t[], int* found) {
  *found = 1;
  return CUBLAS_STATUS_SUCCESS;
}

// D = transpose(A) * B + bias, with the bias as long as a column of D.
cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t handle, const void* alpha,
                              const void* a, cublasLtMatrixLayout_t a_layout, const void* b,
                              cublasLtMatrixLayout_t b_layout, const void* beta, const void*,
                              cublasLtMatrixLayout_t, void* d, cublasLtMatrixLayout_t d_layout,
                              const cublasLtMatmulAlgo_t*, void* workspace, size_t,
                              cudaStream_t stream) {
  const Operation operation = *reinterpret_cast<Operation*>(handle);
  const Layout la = *reinterpret_cast<Layout*>(a_layout);
  const Layout lb = *reinterpret_cast<Layout*>(b_layout);
  const Layout ld = *reinterpret_cast<Layout*>(d_layout);
  const void* bias = operation.epilogue == CUBLASLT_EPILOGUE_BIAS ? operation.bias : nullptr;
  // The heuristic's choice assumes this alignment unless it is told otherwise.
  for (const void* pointer :
       {a, b, static_cast<const void*>(d), static_cast<const void*>(workspace)}) {
    if (reinterpret_cast<uintptr_t>(pointer) % 256 != 0) return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  if (operation.transposes_a != CUBLAS_OP_T || la.rows != lb.rows || ld.rows != la.columns ||
      ld.columns != lb.columns || la.type != CUDA_R_16BF || lb.type != CUDA_R_16BF ||
      Read(alpha, false, 0) != 1 || Read(beta, false, 0) != 0) {
    return CUBLAS_STATUS_INVALID_VALUE;
  }
  const cudaError_t error = Launch(stream, {a, b, d, bias, workspace}, [=] {
    const bool narrow = ld.type == CUDA_R_16BF;
    for (int64_t column = 0; column < ld.columns; ++column) {
      for (int64_t row = 0; row < ld.rows; ++row) {
        float sum = bias == nullptr ? 0 : Read(bias, narrow, row);
#pragma omp simd reduction(+ : sum)
        for (int64_t k = 0; k < la.rows; ++k) {
          sum += Read(a, true, row * la.stride + k) * Read(b, true, column * lb.stride + k);
        }
        Write(d, narrow, column * ld.stride + row, sum);
      }
    }
  });
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_EXECUTION_FAILED;
}

const char* ncclGetErrorString(ncclResult_t) { return "simulated error"; }

ncclResult_t ncclCommInitAll(ncclComm_t* links, int count, const int* gpus) {
  for (int i = 0; i < count; ++i) links[i] = new ncclComm{gpus[i], count};
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t link) {
  delete link;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  group.clear();
  group_streams.clear();
  return ncclSuccess;
}

ncclResult_t ncclAllReduce(const void* in, void* out, size_t count, ncclDataType_t type,
                           ncclRedOp_t operation, ncclComm_t link, cudaStream_t stream) {
  if (operation != ncclSum || link->gpu != GpuOf(stream)) return ncclInvalidArgument;
  group.push_back({in, out, count, type == ncclBfloat16, link->ranks});
  group_streams.push_back(stream);
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.empty() || group.size() != group[0].ranks) return ncclInvalidUsage;
  LaunchTogether(group_streams, [ranks = group] {
    for (size_t i = 0; i < ranks[0].count; ++i) {
      float sum = 0;
      for (const Summand& rank : ranks) sum += Read(rank.in, rank.bf16, i);
      for (const Summand& rank : ranks) Write(rank.out, rank.bf16, i, sum);
    }
  });
  return ncclSuccess;
}

}  // extern "C"
}  // namespace memshift::simulator
