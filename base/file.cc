#include "base/file.h"

#include <cerrno>
#include <fstream>
#include <sstream>

namespace memshift {

absl::StatusOr<File> OpenFile(const std::filesystem::path& path) {
  File file(std::fopen(path.c_str(), "rb"));
  if (file == nullptr) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  return file;
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  if (!file) return absl::ErrnoToStatus(errno, "cannot read " + path.string());
  std::ostringstream contents;
  contents << file.rdbuf();
  return std::move(contents).str();
}

absl::Status WriteFile(const std::filesystem::path& path, const std::string& bytes) {
  if (std::ofstream(path, std::ios::binary) << bytes << std::flush) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "cannot write " + path.string());
}

}  // namespace memshift
