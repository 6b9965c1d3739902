#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "core/model/config.h"
#include "core/model/runtime_options.h"
#include "core/model/weights/checkpoint.h"
#include "core/text/template/chat_template.h"
#include "core/text/tokenizer/tokenizer.h"

namespace memshift {

// A model without its weights: enough to write prompts and to read answers.
struct ModelText {
  // Downloads no weights.
  static absl::StatusOr<std::unique_ptr<ModelText>> Load(const RuntimeOptions& options);

  // `path` is a folder or a GGUF file. Returns the text of its tokenizer, for the fingerprint.
  absl::StatusOr<std::string> Read(const std::filesystem::path& path,
                                   const RuntimeOptions& options);

  std::string name;
  ModelConfig config;
  std::unique_ptr<Tokenizer> tokenizer;
  std::unique_ptr<ChatTemplate> chat_template;
};

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenCheckpoint(const std::filesystem::path& path,
                                                           const ModelConfig& config);

}  // namespace memshift
