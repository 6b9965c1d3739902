#pragma once

#include <cstdlib>
#include <filesystem>
#include <string>

#include "base/status.h"

namespace memshift {

// An empty data folder that is removed with this object.
class StoreFolder {
 public:
  StoreFolder() : path_(std::filesystem::temp_directory_path() / "memshift-XXXXXX") {
    MEMSHIFT_CHECK(mkdtemp(path_.data()) != nullptr);
  }
  StoreFolder(const StoreFolder&) = delete;
  StoreFolder& operator=(const StoreFolder&) = delete;
  ~StoreFolder() { std::filesystem::remove_all(path_); }

  std::filesystem::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace memshift
