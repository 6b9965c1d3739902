#include "services/memory_store/files/data_folder.h"

#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/secret.h"
#include "services/memory_store/records/bytes.h"

namespace memshift {
namespace {

constexpr int kFolderVersion = 1;
constexpr char kFormatPrefix[] = "memshift data ";

}  // namespace

absl::StatusOr<DataFolder> DataFolder::Open(const std::string& path) {
  const auto unusable = [&path](const std::string& reason) {
    return FailedPrecondition("cannot use the data folder '{}': {}", path, reason);
  };
  const std::filesystem::path root(path);
  std::error_code error;
  std::filesystem::create_directories(root, error);
  if (error) return unusable(error.message());

  // The store deletes files under these names, so they must be its own.
  const std::filesystem::path format_path = root / "FORMAT";
  if ((exists(root / "notes", error) || exists(root / "chunks", error) ||
       exists(root / "pages", error)) &&
      !exists(format_path, error)) {
    return unusable(
        "it holds 'notes', 'chunks' or 'pages' but no FORMAT file, so it is not memshift's");
  }

  File file(std::fopen(format_path.c_str(), "ae"));
  if (!file) return unusable(std::strerror(errno));
  if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0) {
    return unusable(errno == EWOULDBLOCK ? "it is in use by another memshift"
                                         : std::strerror(errno));
  }

  ASSIGN_OR_RETURN(const std::string format, ReadFile(format_path));
  if (format.empty()) {
    if (std::fprintf(file.get(), "%s%d\n", kFormatPrefix, kFolderVersion) < 0 ||
        std::fflush(file.get()) != 0 || fsync(fileno(file.get())) != 0) {
      return unusable(std::strerror(errno));
    }
  } else {
    absl::string_view number = format;
    int version = 0;
    if (!absl::ConsumePrefix(&number, kFormatPrefix) || !absl::SimpleAtoi(number, &version)) {
      return unusable("its FORMAT file is not memshift's");
    }
    RETURN_IF_ERROR(CheckVersion(fmt::format("the data folder '{}', by its FORMAT file,", path),
                                 version, kFolderVersion));
  }

  // RocksDB syncs the files in its folder, but not the names that lead to it.
  std::filesystem::create_directory(root / "notes", error);
  if (error) return unusable(error.message());
  if (!File(std::fopen((root / "erasures").c_str(), "ae"))) return unusable(std::strerror(errno));
  if (format.empty()) RETURN_IF_ERROR(SyncFolder(root));
  SyncFolder(root / "..").IgnoreError();  // The parent may be unreadable.
  DataFolder folder(root, std::move(file), format.empty());
  std::filesystem::remove_all(folder.scratch(), error);
  if (error) return unusable(error.message());
  return folder;
}

bool DataFolder::has_notes() const {
  std::error_code error;
  return exists(path_ / "notes/CURRENT", error);
}

absl::StatusOr<std::string> DataFolder::StoreId() const { return Setting("id", NewSecret()); }

absl::Status DataFolder::BindTo(const std::string& records) const {
  ASSIGN_OR_RETURN(const std::string bound, Setting("records", records));
  if (bound == records) return absl::OkStatus();
  return FailedPrecondition(
      "the notes of '{}' are in {}, as its file 'records' says: name that with --records, or use "
      "another folder",
      path_.string(), records.empty() ? "PostgreSQL" : "another database");
}

absl::StatusOr<std::string> DataFolder::Setting(const char* name,
                                                const std::string& initial) const {
  const std::filesystem::path path = path_ / name;
  const absl::StatusOr<std::string> stored = ReadFile(path);
  if (absl::IsNotFound(stored.status())) {
    if (!initial.empty()) RETURN_IF_ERROR(ReplaceFile(path, initial + "\n"));
    return initial;
  }
  RETURN_IF_ERROR(stored.status());
  std::string value(absl::StripAsciiWhitespace(*stored));
  if (!value.empty() && std::ranges::all_of(value, absl::ascii_isxdigit)) return value;
  return DataLoss("{} is damaged", path.string());
}

}  // namespace memshift
