// Weights on a device.
#pragma once

#include <memory>
#include <vector>

#include "core/model/weights/weights.h"
#include "kernels/device.h"

namespace memshift {

// A CodedMatrix and its memory.
struct CodedWeights {
  // `weights` has the rows of one expert after another.
  static absl::StatusOr<CodedWeights> Upload(Device& device, const Weights& weights, int width,
                                             int experts = 1);

  CodedMatrix view{};
  std::vector<Buffer> buffers;  // empty if another holds them
  size_t bytes = 0;
};

// A product whose outputs are those of some matrices, side by side.
struct Linear {
  void Queue(Device& device, MatrixView<const Bf16> in, NumberView out, const Routes& routes = {},
             bool gathers = false) const;
  bool empty() const { return plain == nullptr && parts.empty(); }

  std::unique_ptr<Matrix> plain;    // all of them in the device's own layout, or null
  std::vector<CodedWeights> parts;  // in its place
};

}  // namespace memshift
