// A model in a GGUF file, as if it were in transformers' files.
#pragma once

#include <filesystem>
#include <memory>

#include "core/model/config.h"
#include "core/model/weights/checkpoint.h"
#include "core/text/tokenizer/config.h"

namespace memshift {

absl::StatusOr<ModelConfig> ReadGgufConfig(const std::filesystem::path& path, int max_context);

struct GgufTokenizer {
  nlohmann::json pipeline;  // as tokenizer.json
  TokenizerConfig config;
};
absl::StatusOr<GgufTokenizer> ReadGgufTokenizer(const std::filesystem::path& path);

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenGguf(const std::filesystem::path& path,
                                                     const ModelConfig& config);

}  // namespace memshift
