#pragma once

#include <memory>

#include "kernels/device.h"

namespace memshift::cpu {

// Whether this CPU multiplies bf16 natively. ONEDNN_MAX_CPU_ISA=AVX2 turns it off.
bool HasBf16();

// Matrix products through oneDNN, on weights that are packed once. Not thread-safe.
class Multiplier {
 public:
  // Weights are held, and multiplied, as bf16 or as float.
  Multiplier(Device& memory, bool bf16);
  ~Multiplier();

  absl::StatusOr<std::unique_ptr<Matrix>> Pack(const MatrixSource& source);
  absl::Status Multiply(const MatMulOp& op);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace memshift::cpu
