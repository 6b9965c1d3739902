#pragma once

#include "base/temp_folder.h"
#include "tests/support/status.h"

namespace memshift {

// A TempFolder that fails the test if it cannot be made.
class TestFolder {
 public:
  std::filesystem::path path() const { return folder_->path(); }

 private:
  std::unique_ptr<TempFolder> folder_ = Must(TempFolder::Create());
};

}  // namespace memshift
