#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/status.h"
#include "core/model/weights/quantization.h"

namespace memshift {

// A model's tensors, under transformers' names.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual bool Has(const std::string& name) const = 0;
  // Fails unless the tensor exists and has this shape.
  virtual absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                                 const std::vector<int64_t>& shape) const = 0;
  // The same with no rounding.
  virtual absl::StatusOr<std::vector<float>> ReadFloats(const std::string& name,
                                                        const std::vector<int64_t>& shape) const {
    ASSIGN_OR_RETURN(const auto values, Read(name, shape));
    std::vector<float> wide(values.size());
    for (size_t i = 0; i < wide.size(); ++i) wide[i] = ToFloat(values[i]);
    return wide;
  }
  // The same of a tensor that may be quantized. Its last dimension gives the columns.
  virtual absl::StatusOr<Weights> ReadMatrix(const std::string& name,
                                             const std::vector<int64_t>& shape) const {
    ASSIGN_OR_RETURN(auto values, Read(name, shape));
    return Weights::Plain(std::move(values), shape.back());
  }
};

// model.safetensors, or the shards that model.safetensors.index.json names. F16 and F32 tensors are
// rounded to bf16. A file that is cut short fails here, before any tensor is read.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const std::filesystem::path& folder,
                                                            const Quantization& quantization = {});

// Seeded random weights of any shape asked for, scaled so that activations keep their size.
std::unique_ptr<Checkpoint> RandomCheckpoint(uint64_t seed);

}  // namespace memshift
