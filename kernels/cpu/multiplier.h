#pragma once

#include <memory>

#include "kernels/device.h"

namespace memshift::cpu {

// Matrix products on bf16 weights that are packed once. Not thread-safe.
class Multiplier {
 public:
  virtual ~Multiplier() = default;

  virtual absl::StatusOr<std::unique_ptr<Matrix>> Pack(const MatrixSource& source) = 0;
  virtual absl::Status Multiply(const MatMulOp& op) = 0;
};

// Whether this CPU multiplies bf16 natively. ONEDNN_MAX_CPU_ISA=AVX2 turns it off.
bool HasBf16();

// Through oneDNN, for a CPU that HasBf16.
std::unique_ptr<Multiplier> MakeBf16Multiplier(Device& memory);

// In float, for any CPU. Weights stay bf16 and are widened in registers. On AVX2, oneDNN would hold
// them as float and pack them again at every call: twice the memory, at half the speed.
std::unique_ptr<Multiplier> MakeFloatMultiplier(Device& memory);

}  // namespace memshift::cpu
