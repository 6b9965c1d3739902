#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace memshift {

struct FileCloser {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, FileCloser>;

// For reading a part at a time. An error names the path.
absl::StatusOr<File> OpenFile(const std::filesystem::path& path);

// The whole file. An error names the path.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Replaces the file. An error names the path.
absl::Status WriteFile(const std::filesystem::path& path, const std::string& bytes);

// Replaces the file so that a crash or a full disk leaves the old bytes or the new ones, and
// returns once they are on disk. An error names the path.
absl::Status ReplaceFile(const std::filesystem::path& path, const std::string& bytes);

// Puts the names in a folder on disk.
absl::Status SyncFolder(const std::filesystem::path& path);

}  // namespace memshift
