// Reading the JSON files that describe a tokenizer.
//
// Parsers in this folder index JSON freely, and a missing or mistyped field throws. The public
// Load functions run them under CatchMalformed.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/status.h"
#include "nlohmann/json.hpp"

namespace memshift {

absl::StatusOr<nlohmann::json> ReadJsonObject(const std::filesystem::path& path);

// The field, or null if there is none.
const nlohmann::json& OptionalField(const nlohmann::json& object, const char* name);

// A pipeline stage as a flat list: null has no steps, and a Sequence has those under `list_name`.
std::vector<const nlohmann::json*> StepsOf(const nlohmann::json& stage, const char* list_name);

struct TokenizerConfig {
  std::map<std::string, std::string> named_tokens;  // "eos_token" -> "</s>"
  std::map<std::string, std::string> templates;     // A lone template is named "default".
};

// Merges tokenizer_config.json and special_tokens_map.json. Either may be missing.
absl::StatusOr<TokenizerConfig> ReadTokenizerConfig(const std::filesystem::path& model_dir);

// Runs `parse`, and puts `path` in front of any error, thrown or returned.
template <typename Parse>
absl::Status CatchMalformed(const std::filesystem::path& path, Parse parse) {
  try {
    return Annotate(parse(), path.string());
  } catch (const nlohmann::json::exception& error) {
    return InvalidArgument("{}: malformed: {}", path.string(), error.what());
  }
}

}  // namespace memshift
