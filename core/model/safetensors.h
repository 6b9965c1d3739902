#pragma once

#include <map>

#include "core/model/checkpoint.h"

namespace memshift {

// The tensors of one or more safetensors files.
class Safetensors final : public Checkpoint {
 public:
  struct Tensor {
    std::filesystem::path file;
    std::string type;
    std::vector<int64_t> shape;
    uint64_t offset;
    uint64_t bytes;
  };

  // Reads and checks the header alone.
  absl::Status AddFile(const std::filesystem::path& path);

  bool Has(const std::string& name) const override { return tensors_.contains(name); }
  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) const override;
  absl::StatusOr<std::vector<float>> ReadFloats(const std::string& name,
                                                const std::vector<int64_t>& shape) const;
  // Empty if there is no such entry.
  std::string Metadata(const std::string& name) const;

 private:
  template <typename Value>
  absl::StatusOr<std::vector<Value>> ReadNamed(const std::string& name,
                                               const std::vector<int64_t>& shape) const;

  std::map<std::string, Tensor> tensors_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace memshift
