#include "base/temp_folder.h"

#include <cerrno>
#include <cstring>

#include "base/status.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<TempFolder>> TempFolder::Create() {
  std::error_code error;
  std::string path = std::filesystem::temp_directory_path(error) / "memshift-XXXXXX";
  if (error || mkdtemp(path.data()) == nullptr) {
    return Unavailable("cannot make a temporary folder: {}",
                       error ? error.message() : std::strerror(errno));
  }
  return std::unique_ptr<TempFolder>(new TempFolder(path));
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace memshift
