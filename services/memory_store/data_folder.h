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
  std::string erasures() const { return path_ / "erasures"; }
  // For a backup or a restore in progress. Opening the folder removes it.
  std::string scratch() const { return path_ / "notes.partial"; }

  bool is_new() const { return is_new_; }

 private:
  DataFolder(std::filesystem::path path, File format, bool is_new)
      : path_(std::move(path)), format_(std::move(format)), is_new_(is_new) {}

  std::filesystem::path path_;
  File format_;  // Holds the lock.
  bool is_new_;
};

}  // namespace memshift
