#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/bf16.h"

namespace memshift {

// A model's tensors, under transformers' names.
class Checkpoint {
 public:
  virtual ~Checkpoint() = default;

  virtual bool Has(const std::string& name) const = 0;
  // Fails unless the tensor exists and has this shape.
  virtual absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                                 const std::vector<int64_t>& shape) const = 0;
};

// model.safetensors, or the shards that model.safetensors.index.json names. F16 and F32 tensors are
// rounded to bf16. A file that is cut short fails here, before any tensor is read.
absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const std::filesystem::path& folder);

// Seeded random weights of any shape asked for, scaled so that activations keep their size.
std::unique_ptr<Checkpoint> RandomCheckpoint(uint64_t seed);

}  // namespace memshift
