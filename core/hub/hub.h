#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace memshift {

enum class ModelFiles { kAll, kNoWeights };

inline bool IsGguf(const std::filesystem::path& path) {
  return path.extension() == ".gguf" && !std::filesystem::is_directory(path);
}
// The names of all files of a model, given that of one, such as a-00001-of-00003.gguf.
std::vector<std::string> GgufShards(const std::string& name);

// The folder that holds a model's files, or its GGUF file, whose id is OWNER/NAME/FILE.gguf. A path
// is returned as it is. A Hugging Face id is looked up in the standard hub cache, and what the
// cache lacks is downloaded, with progress on stderr. A complete cache needs no network. Threads
// and processes may resolve the same model at once.
//
// NotFound: no such model, or it lacks a file. PermissionDenied: gated. Unavailable: offline, or a
// transfer failed, which the next call resumes. DataLoss: a download was damaged, and is discarded.
//
// Before a GGUF file is downloaded, `preview` gets a copy with only its start, and zeros for the
// rest. If that is Unimplemented, so is the result.
using GgufPreview = std::function<absl::Status(const std::filesystem::path&)>;
absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& id_or_folder,
                                                   ModelFiles files = ModelFiles::kAll,
                                                   const GgufPreview& preview = {});

}  // namespace memshift
