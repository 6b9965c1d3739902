#pragma once

#include <ggml.h>

#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>

#include "core/model/weights/safetensors.h"

namespace memshift {

// The headers of a GGUF file, and of the others of a model that is split into several.
struct GgufFile {
  struct Entry : StoredTensor {  // Its shape is in transformers' order.
    ggml_type kind;
  };

  // It checks that no file is cut short, and that every tensor's type can be read.
  static absl::StatusOr<GgufFile> Open(const std::filesystem::path& path);

  nlohmann::json metadata = nlohmann::json::object();
  std::map<std::string, Entry> tensors;
};

}  // namespace memshift
