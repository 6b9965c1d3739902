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

  bool has_notes() const;  // in an embedded database

  // Random, and made at the first call.
  absl::StatusOr<std::string> StoreId() const;
  // Ties the folder for good to the database with this id, or fails if it has another. An empty id
  // stands for the folder's own notes, and ties nothing.
  absl::Status BindTo(const std::string& records) const;

  bool is_new() const { return is_new_; }

 private:
  DataFolder(std::filesystem::path path, File format, bool is_new)
      : path_(std::move(path)), format_(std::move(format)), is_new_(is_new) {}

  // The value in one of the folder's small files, which gets `initial` if it has none.
  absl::StatusOr<std::string> Setting(const char* name, const std::string& initial) const;

  std::filesystem::path path_;
  File format_;  // Holds the lock.
  bool is_new_;
};

}  // namespace memshift
