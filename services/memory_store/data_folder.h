#pragma once

#include <filesystem>
#include <string>

#include "absl/status/statusor.h"
#include "base/file.h"

namespace memshift {

// A data folder of a format that we read, locked against other stores while this object lives.
class DataFolder {
 public:
  // Creates the folder if it is missing.
  static absl::StatusOr<DataFolder> Open(const std::string& path);

  std::string notes() const { return path_ / "notes"; }
  std::string chunks() const { return path_ / "chunks"; }
  std::string pages() const { return path_ / "pages"; }

 private:
  DataFolder(std::filesystem::path path, File format)
      : path_(std::move(path)), format_(std::move(format)) {}

  std::filesystem::path path_;
  File format_;  // Holds the lock.
};

}  // namespace memshift
