// A safetensors file is a 64-bit length, that many bytes of JSON, and the tensors' bytes.
#include "core/model/weights/safetensors.h"

#include <ggml.h>

#include <algorithm>
#include <cstring>
#include <fstream>
#include <numeric>
#include <set>

#include "base/file.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "nlohmann/json.hpp"

namespace memshift {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

// g++ 12 has no _Float16 on Arm.
struct Half {
  explicit operator float() const { return ggml_fp16_to_fp32(bits); }

  ggml_fp16_t bits;
};

std::string TextModelsName(std::string name) {
  constexpr std::string_view kPart = "language_model.";
  for (const size_t at : {size_t{0}, std::strlen("model.")}) {
    if (name.size() > at && name.compare(at, kPart.size(), kPart) == 0)
      return name.erase(at, kPart.size());
  }
  return name;
}

template <typename Value, typename Stored>
absl::StatusOr<std::vector<Value>> ReadAs(const StoredTensor& tensor) {
  uint64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  if (tensor.bytes != count * sizeof(Stored)) return DataLoss("its bytes do not fit its shape");
  std::vector<Stored> values(count);
  RETURN_IF_ERROR(tensor.ReadInto(values.data(), tensor.bytes));
  if constexpr (std::is_same_v<Stored, Value>) {
    return values;
  } else {
    std::vector<Value> converted(count);
    std::ranges::transform(values, converted.begin(), [](Stored value) -> Value {
      if constexpr (std::is_same_v<Value, Bf16>) {
        return ToBf16(static_cast<float>(value));
      } else if constexpr (std::is_same_v<Stored, Bf16>) {
        return ToFloat(value);
      } else {
        return static_cast<float>(value);
      }
    });
    return converted;
  }
}

template <typename Value>
absl::StatusOr<std::vector<Value>> ReadTensor(const StoredTensor& tensor,
                                              const std::vector<int64_t>& shape) {
  RETURN_IF_ERROR(tensor.CheckShape(shape));
  if (tensor.type == "BF16") return ReadAs<Value, Bf16>(tensor);
  if (tensor.type == "F16") return ReadAs<Value, Half>(tensor);
  if (tensor.type == "F32") return ReadAs<Value, float>(tensor);
  return Unimplemented("type {} is not supported: use BF16, F16 or F32", tensor.type);
}

absl::StatusOr<std::set<std::string>> ListFiles(const fs::path& folder) {
  const fs::path index = folder / "model.safetensors.index.json";
  if (fs::exists(folder / "model.safetensors") || !fs::exists(index)) {
    return std::set<std::string>{"model.safetensors"};
  }
  ASSIGN_OR_RETURN(const std::string text, ReadFile(index));
  try {
    const Json json = Json::parse(text);
    std::set<std::string> files;
    for (const Json& file : json.at("weight_map")) files.insert(file.get<std::string>());
    return files;
  } catch (const Json::exception& error) {
    return InvalidArgument("{}: malformed: {}", index.string(), error.what());
  }
}

}  // namespace

absl::Status StoredTensor::ReadInto(void* to, size_t size) const {
  if (size != bytes) return DataLoss("its bytes do not fit its shape");
  std::ifstream stream(file, std::ios::binary);
  return stream.seekg(offset).read(static_cast<char*>(to), size) ? absl::OkStatus()
                                                                 : DataLoss("cannot read it");
}

absl::Status StoredTensor::CheckShape(const std::vector<int64_t>& implied) const {
  if (shape == implied) return absl::OkStatus();
  return InvalidArgument("its shape is [{}], but the model's configuration implies [{}]",
                         fmt::join(shape, ", "), fmt::join(implied, ", "));
}

absl::Status Safetensors::AddFile(const fs::path& path) try {
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (error) return NotFound("{}", error.message());
  std::ifstream file(path, std::ios::binary);
  uint64_t length = 0;
  if (!file.read(reinterpret_cast<char*>(&length), sizeof length) ||
      length > std::min(kLargestHeader, size - sizeof length)) {
    return DataLoss("not a safetensors file, or cut short inside its header");
  }
  std::string text(length, 0);
  file.read(text.data(), length);
  const uint64_t start = sizeof length + length;
  const Json header = Json::parse(text);
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) metadata_[key] = value;
      }
      continue;
    }
    const uint64_t begin = entry.at("data_offsets").at(0);
    const uint64_t end = entry.at("data_offsets").at(1);
    if (begin > end || end > size - start) {
      return DataLoss("cut short: tensor {} lies past its {} bytes", name, size);
    }
    tensors_[TextModelsName(name)] = {path, entry.at("dtype"), entry.at("shape"), start + begin,
                                      end - begin};
  }
  return absl::OkStatus();
} catch (const Json::exception& error) {
  return DataLoss("malformed header: {}", error.what());
}

template <typename Value>
absl::StatusOr<std::vector<Value>> Safetensors::ReadNamed(const std::string& name,
                                                          const std::vector<int64_t>& shape) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return NotFound("the model has no tensor {}", name);
  auto values = ReadTensor<Value>(found->second, shape);
  RETURN_IF_ERROR(Annotate(values.status(), found->second.file.string() + ": " + name));
  return values;
}

absl::StatusOr<std::vector<Bf16>> Safetensors::Read(const std::string& name,
                                                    const std::vector<int64_t>& shape) const {
  return ReadNamed<Bf16>(name, shape);
}

absl::StatusOr<std::vector<float>> Safetensors::ReadFloats(
    const std::string& name, const std::vector<int64_t>& shape) const {
  return ReadNamed<float>(name, shape);
}

const StoredTensor* Safetensors::Find(const std::string& name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? nullptr : &found->second;
}

bool Safetensors::Has(const std::string& name) const {
  return tensors_.contains(name) || tensors_.contains(name + "_blocks") ||
         HasQuantized(*this, name);
}

absl::StatusOr<Weights> Safetensors::ReadMatrix(const std::string& name,
                                                const std::vector<int64_t>& shape) const {
  const int64_t rows = std::reduce(shape.begin(), shape.end() - 1, int64_t{1}, std::multiplies());
  if (tensors_.contains(name + "_blocks")) return ReadMxfp4(*this, name, rows, shape.back());
  if (HasQuantized(*this, name))
    return ReadQuantized(*this, quantization_, name, rows, shape.back());
  return Checkpoint::ReadMatrix(name, shape);
}

std::string Safetensors::Metadata(const std::string& name) const {
  const auto found = metadata_.find(name);
  return found == metadata_.end() ? "" : found->second;
}

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const fs::path& folder,
                                                            const Quantization& quantization) {
  auto checkpoint = std::make_unique<Safetensors>(quantization);
  ASSIGN_OR_RETURN(const auto files, ListFiles(folder));
  for (const std::string& file : files) {
    RETURN_IF_ERROR(Annotate(checkpoint->AddFile(folder / file), folder / file));
  }
  return checkpoint;
}

}  // namespace memshift
