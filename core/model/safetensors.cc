// A safetensors file is a 64-bit length, that many bytes of JSON, and the tensors' bytes.
#include <algorithm>
#include <fstream>
#include <map>
#include <set>

#include "base/file.h"
#include "base/status.h"
#include "core/model/checkpoint.h"
#include "fmt/format.h"
#include "nlohmann/json.hpp"

namespace memshift {
namespace {

namespace fs = std::filesystem;
using Json = nlohmann::json;

constexpr uint64_t kLargestHeader = 100'000'000;  // The format's own limit.

struct Tensor {
  fs::path file;
  std::string type;
  std::vector<int64_t> shape;
  uint64_t offset;
  uint64_t bytes;
};

template <typename Stored>
absl::StatusOr<std::vector<Bf16>> ReadAs(const Tensor& tensor) {
  uint64_t count = 1;
  for (const int64_t size : tensor.shape) count *= size;
  if (tensor.bytes != count * sizeof(Stored)) return DataLoss("its bytes do not fit its shape");
  std::vector<Stored> values(count);
  std::ifstream file(tensor.file, std::ios::binary);
  if (!file.seekg(tensor.offset).read(reinterpret_cast<char*>(values.data()), tensor.bytes)) {
    return DataLoss("cannot read it");
  }
  if constexpr (std::is_same_v<Stored, Bf16>) {
    return values;
  } else {
    std::vector<Bf16> rounded(count);
    std::ranges::transform(values, rounded.begin(), [](Stored value) { return ToBf16(value); });
    return rounded;
  }
}

absl::StatusOr<std::vector<Bf16>> ReadTensor(const Tensor& tensor,
                                             const std::vector<int64_t>& shape) {
  if (tensor.shape != shape) {
    return InvalidArgument("its shape is [{}], but config.json implies [{}]",
                           fmt::join(tensor.shape, ", "), fmt::join(shape, ", "));
  }
  if (tensor.type == "BF16") return ReadAs<Bf16>(tensor);
  if (tensor.type == "F16") return ReadAs<_Float16>(tensor);
  if (tensor.type == "F32") return ReadAs<float>(tensor);
  return Unimplemented("type {} is not supported: use BF16, F16 or F32", tensor.type);
}

class Safetensors final : public Checkpoint {
 public:
  absl::Status AddFile(const fs::path& path) try {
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
      if (name == "__metadata__") continue;
      const uint64_t begin = entry.at("data_offsets").at(0);
      const uint64_t end = entry.at("data_offsets").at(1);
      if (begin > end || end > size - start) {
        return DataLoss("cut short: tensor {} lies past its {} bytes", name, size);
      }
      tensors_[name] = {path, entry.at("dtype"), entry.at("shape"), start + begin, end - begin};
    }
    return absl::OkStatus();
  } catch (const Json::exception& error) {
    return DataLoss("malformed header: {}", error.what());
  }

  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) const override {
    const auto found = tensors_.find(name);
    if (found == tensors_.end()) return NotFound("the model has no tensor {}", name);
    auto values = ReadTensor(found->second, shape);
    RETURN_IF_ERROR(Annotate(values.status(), found->second.file.string() + ": " + name));
    return values;
  }

 private:
  std::map<std::string, Tensor> tensors_;
};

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

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenSafetensors(const fs::path& folder) {
  auto checkpoint = std::make_unique<Safetensors>();
  ASSIGN_OR_RETURN(const auto files, ListFiles(folder));
  for (const std::string& file : files) {
    RETURN_IF_ERROR(Annotate(checkpoint->AddFile(folder / file), folder / file));
  }
  return checkpoint;
}

}  // namespace memshift
