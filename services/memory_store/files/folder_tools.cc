#include "services/memory_store/files/folder_tools.h"

#include <unistd.h>

#include <fstream>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/rpc.h"
#include "memshift/v1/backup.pb.h"
#include "services/memory_store/files/data_folder.h"
#include "services/memory_store/notes/note_store.h"
#include "services/memory_store/records/embedded/embedded_records.h"
#include "services/memory_store/records/postgres/schema.h"
#include "services/memory_store/records/postgres/shared_records.h"

namespace memshift {
namespace {

namespace fs = std::filesystem;

// Opening would otherwise make an empty one.
absl::StatusOr<DataFolder> OpenExisting(const std::string& path) {
  if (std::error_code error; fs::exists(fs::path(path) / "notes/CURRENT", error))
    return DataFolder::Open(path);
  return NotFound("'{}' is not a whole data folder or backup", path);
}

absl::StatusOr<DataFolder> OpenEmpty(const std::string& path) {
  ASSIGN_OR_RETURN(DataFolder folder, DataFolder::Open(path));
  RETURN_IF_ERROR(folder.BindTo(""));
  std::error_code error;
  if (!fs::is_empty(folder.notes(), error)) {
    return FailedPrecondition("'{}' is in the way: move it, or name another folder",
                              folder.notes());
  }
  fs::create_directory(folder.scratch(), error);
  if (error) return FailedPrecondition("{}: {}", folder.scratch(), error.message());
  return folder;
}

// Puts the scratch folder in place as the notes, once it has been erased from and checked. With the
// id of its history, it begins another.
absl::StatusOr<int64_t> Adopt(const DataFolder& folder, const std::optional<std::string>& history) {
  ASSIGN_OR_RETURN(const auto log, ReadErasureLog(folder.erasures()));
  ASSIGN_OR_RETURN(auto records, OpenEmbeddedRecords({.path = folder.scratch()}));
  RETURN_IF_ERROR(NoteStore(*records).Replay(log.erasures));
  if (history) RETURN_IF_ERROR(NoteStore(*records).BeginHistory(*history));
  ASSIGN_OR_RETURN(const int64_t count, NoteStore(*records).Verify());
  records.reset();
  std::error_code error;
  sync();
  fs::rename(folder.scratch(), folder.notes(), error);
  if (error) return FailedPrecondition("{}: {}", folder.notes(), error.message());
  sync();
  return count;
}

}  // namespace

absl::StatusOr<int64_t> VerifyFolder(const std::string& path, bool accepts_loss) {
  ASSIGN_OR_RETURN(const DataFolder folder, OpenExisting(path));
  RETURN_IF_ERROR(ReadErasureLog(folder.erasures()).status());
  ASSIGN_OR_RETURN(const auto records, OpenEmbeddedRecords({.path = folder.notes(),
                                                            .read_only = !accepts_loss,
                                                            .accepts_loss = accepts_loss}));
  return NoteStore(*records).Verify();
}

absl::StatusOr<int64_t> Migrate(const std::string& path, const std::string& url) {
  ASSIGN_OR_RETURN(const DataFolder folder, OpenExisting(path));
  ASSIGN_OR_RETURN(const auto log, ReadErasureLog(folder.erasures()));
  ASSIGN_OR_RETURN(auto records, OpenEmbeddedRecords({.path = folder.notes()}));
  RETURN_IF_ERROR(NoteStore(*records).Replay(log.erasures));
  ASSIGN_OR_RETURN(const int64_t count, NoteStore(*records).Verify());
  postgres::Pool pool(url, /*size=*/1);
  ASSIGN_OR_RETURN(const uint64_t id, postgres::PrepareTables(pool));
  ASSIGN_OR_RETURN(auto moment, records->Snapshot());
  RETURN_IF_ERROR(postgres::CopyRecords(*std::exchange(moment, nullptr), pool));
  RETURN_IF_ERROR(folder.BindTo(std::to_string(id)));
  records.reset();
  // No later erasure would reach this copy. If a crash comes between, the next start removes it.
  std::error_code error;
  fs::rename(folder.notes(), folder.scratch(), error);
  if (!error) fs::remove_all(folder.scratch(), error);
  if (error) return FailedPrecondition("{}: {}", folder.notes(), error.message());
  return count;
}

absl::StatusOr<int64_t> BackUp(const Endpoint& store, const std::string& path,
                               absl::Duration timeout) {
  ASSIGN_OR_RETURN(const DataFolder folder, OpenEmpty(path));
  v1::ReadBackupResponse piece;
  const auto write = [&] {
    const fs::path name = fs::path(folder.scratch()) / fs::path(piece.file()).filename();
    std::ofstream file(name, std::ios::binary | std::ios::app);
    return file << piece.data() << std::flush ? absl::OkStatus()
                                              : ResourceExhausted("cannot write {}", name.string());
  };
  RETURN_IF_ERROR(
      RpcClient(store).Download({absl::Now() + timeout}, v1::ReadBackupRequest(), piece, write));
  return Adopt(folder, std::nullopt);
}

absl::StatusOr<int64_t> Restore(const RestoreOptions& options) {
  ASSIGN_OR_RETURN(const DataFolder backup, OpenExisting(options.backup));
  ASSIGN_OR_RETURN(auto records, OpenEmbeddedRecords({.path = backup.notes(), .read_only = true}));
  RETURN_IF_ERROR(NoteStore(*records).Verify().status());
  ASSIGN_OR_RETURN(const std::string history, NoteStore(*records).History());
  records.reset();

  const std::string own_log = fs::path(options.data) / "erasures";
  const std::string log_path = options.erasures.empty() ? own_log : options.erasures;
  absl::StatusOr<ErasureLog> log = ReadErasureLog(log_path);
  if (absl::IsNotFound(log.status()) && options.erasures.empty()) log = ErasureLog();
  RETURN_IF_ERROR(log.status());
  if (!history.empty() && !log->histories.contains(history) && !options.no_erasures) {
    return FailedPrecondition(
        "{} is not the log of the store that was backed up, so users who were erased since would "
        "come "
        "back: give that store's log with --erasures, or pass --no-erasures",
        log_path);
  }
  ASSIGN_OR_RETURN(const DataFolder folder, OpenEmpty(options.data));
  // It does not take over the histories, since their store may still run, and erase more.
  RETURN_IF_ERROR(AddToErasureLog(folder.erasures(), {log->erasures}));
  std::error_code error;
  // It may have the KV of users whom the log erases.
  fs::remove_all(folder.chunks(), error);
  if (!error) fs::copy(backup.notes(), folder.scratch(), error);
  if (error)
    return FailedPrecondition("cannot restore into '{}': {}", options.data, error.message());
  return Adopt(folder, history);
}

}  // namespace memshift
