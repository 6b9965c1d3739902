#pragma once

#include <map>

#include "core/model/weights/checkpoint.h"

namespace memshift {

struct StoredTensor {
  std::filesystem::path file;
  std::string type;
  std::vector<int64_t> shape;
  uint64_t offset;
  uint64_t bytes;

  // DATA_LOSS unless it has just so many.
  absl::Status ReadInto(void* to, size_t size) const;
  absl::Status CheckShape(const std::vector<int64_t>& implied) const;
};

// The tensors of one or more safetensors files. Those of a multimodal model's text part are named
// as they would be alone.
class Safetensors final : public Checkpoint {
 public:
  explicit Safetensors(const Quantization& quantization = {}) : quantization_(quantization) {}

  // Reads and checks the header alone.
  absl::Status AddFile(const std::filesystem::path& path);

  bool Has(const std::string& name) const override;
  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) const override;
  absl::StatusOr<std::vector<float>> ReadFloats(const std::string& name,
                                                const std::vector<int64_t>& shape) const override;
  absl::StatusOr<Weights> ReadMatrix(const std::string& name,
                                     const std::vector<int64_t>& shape) const override;
  const StoredTensor* Find(const std::string& name) const;  // or null
  // Its bytes, whatever its type and shape.
  template <typename T>
  absl::StatusOr<std::vector<T>> ReadRaw(const std::string& name, size_t count) const {
    const StoredTensor* tensor = Find(name);
    if (tensor == nullptr) return NotFound("the model has no tensor {}", name);
    std::vector<T> values(std::min<size_t>(count, tensor->bytes));
    if (values.size() < count) return DataLoss("{}: its bytes do not fit its shape", name);
    RETURN_IF_ERROR(Annotate(tensor->ReadInto(values.data(), count * sizeof(T)), name));
    return values;
  }
  // Empty if there is no such entry.
  std::string Metadata(const std::string& name) const;

 private:
  template <typename Value>
  absl::StatusOr<std::vector<Value>> ReadNamed(const std::string& name,
                                               const std::vector<int64_t>& shape) const;

  Quantization quantization_;
  std::map<std::string, StoredTensor> tensors_;
  std::map<std::string, std::string> metadata_;
};

}  // namespace memshift
