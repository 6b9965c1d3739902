#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

enum class ModelFiles { kAll, kNoWeights };

// The folder that holds a model's files. A folder is returned as it is. A Hugging Face id is looked
// up in the standard hub cache, and what the cache lacks is downloaded, with progress on stderr.
// A complete cache needs no network. Threads and processes may resolve the same model at once.
//
// NotFound: no such model, or it lacks a file. PermissionDenied: gated. Unavailable: offline, or a
// transfer failed, which the next call resumes. DataLoss: a download was damaged, and is discarded.
absl::StatusOr<std::filesystem::path> ResolveModel(const std::string& id_or_folder,
                                                   ModelFiles files = ModelFiles::kAll);

}  // namespace memshift
