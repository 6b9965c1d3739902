#pragma once

#include <filesystem>
#include <memory>

#include "absl/status/statusor.h"

namespace memshift {

// A new folder under TMPDIR, which is removed with this object.
class TempFolder {
 public:
  static absl::StatusOr<std::unique_ptr<TempFolder>> Create();
  TempFolder(const TempFolder&) = delete;
  ~TempFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  explicit TempFolder(std::filesystem::path path) : path_(std::move(path)) {}

  const std::filesystem::path path_;
};

}  // namespace memshift
