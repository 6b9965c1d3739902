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

// Whether oneDNN would multiply bf16 on AMX tiles.
bool HasBf16Tiles();

// For a CPU that HasBf16. Without tiles it is the slower, since it waits for each block of weights.
std::unique_ptr<Multiplier> MakeOneDnnMultiplier(Device& memory);

// In bf16 with `pairs`, for a CPU that HasBf16, and otherwise in float. Weights then stay bf16 and
// are widened in registers. On AVX2, oneDNN would hold them as float and pack them again at every
// call: twice the memory, at half the speed.
std::unique_ptr<Multiplier> MakePanelMultiplier(Device& memory, bool pairs);

}  // namespace memshift::cpu
