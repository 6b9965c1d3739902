#pragma once

#include <cublasLt.h>

#include <map>
#include <memory>
#include <tuple>

#include "kernels/cuda/handles.h"

namespace memshift::gpu {

// All that one product reads and writes.
struct Product {
  const Bf16* weights;  // [outputs, inputs]
  const Bf16* bias;     // [outputs], or null
  const Bf16* in;       // [rows, inputs]
  void* out;            // [rows, outputs]
  int rows;
  int outputs;
  int inputs;
  DataType output_type;
};

// Matrix products through cuBLASLt, on the current device and one stream. Not thread-safe.
class Multiplier {
 public:
  static absl::StatusOr<std::unique_ptr<Multiplier>> Open();

  absl::Status Queue(const Product& product, cudaStream_t stream);

 private:
  using Layout = Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  struct Plan {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation;
    Layout weights;
    Layout in;
    Layout out;
    cublasLtMatmulHeuristicResult_t choice;
  };

  absl::StatusOr<Plan> MakePlan(const Product& product) const;

  Owned<cublasLtHandle_t, cublasLtDestroy> handle_;
  Buffer workspace_;
  std::map<std::tuple<int, int, int, bool, DataType>, Plan> plans_;
};

}  // namespace memshift::gpu
