#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

// The whole file. An error names the path.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Replaces the file. An error names the path.
absl::Status WriteFile(const std::filesystem::path& path, const std::string& bytes);

}  // namespace memshift
