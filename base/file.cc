#include "base/file.h"

#include <fcntl.h>
#include <unistd.h>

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

absl::Status ReplaceFile(const std::filesystem::path& path, const std::string& bytes) {
  const std::string draft = path.string() + ".new";
  const int file = open(draft.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  errno = file < 0 ? errno : ENOSPC;  // A short write sets none.
  const bool done = file >= 0 && write(file, bytes.data(), bytes.size()) == std::ssize(bytes) &&
                    fsync(file) == 0 && std::rename(draft.c_str(), path.c_str()) == 0;
  const int error = errno;
  if (file >= 0) close(file);
  if (done) return SyncFolder(std::filesystem::absolute(path).parent_path());
  unlink(draft.c_str());
  return absl::ErrnoToStatus(error, "cannot write " + path.string());
}

absl::Status SyncFolder(const std::filesystem::path& path) {
  const int folder = open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  const int error = folder >= 0 && fsync(folder) == 0 ? 0 : errno;
  if (folder >= 0) close(folder);
  return absl::ErrnoToStatus(error, "cannot sync " + path.string());
}

}  // namespace memshift
