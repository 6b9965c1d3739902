#include "services/memory_store/upkeep.h"

#include <google/protobuf/util/time_util.h>

#include "absl/cleanup/cleanup.h"
#include "base/secret.h"
#include "base/status.h"
#include "services/memory_store/keys.h"

namespace memshift {

absl::StatusOr<v1::EraseOwnerResponse> Upkeep::Erase(const std::string& tenant,
                                                     const v1::Owner& owner,
                                                     const Interrupt& interrupt) {
  v1::EraseOwnerResponse receipt;
  receipt.set_id(NewSecret());
  // Marked before it is logged, or a restart could repeat it on notes that came later.
  ASSIGN_OR_RETURN(const int64_t notes, notes_.Erase(tenant, owner, receipt.id()));
  receipt.set_notes(notes);
  const std::string prefix = OwnerPrefix(tenant, owner);
  std::unique_lock logging(log_mutex_);
  const absl::Status logged =
      AppendToErasureLog(folder_.erasures(), {receipt.id(), OwnerHash(prefix)});
  logging.unlock();
  RETURN_IF_ERROR(watchers_.Announce(tenant, owner, receipt));

  const std::lock_guard lock(files_mutex_);
  RETURN_IF_ERROR(notes_.Purge(tenant, owner));
  RETURN_IF_ERROR(chunks_.Erase(prefix, interrupt));
  RETURN_IF_ERROR(pages_.Erase(prefix, interrupt));
  RETURN_IF_ERROR(logged);
  receipt.add_unreached("Backups that were made earlier. A restore repeats this erasure.");
  receipt.add_unreached("The caches and logs of outside engines, such as vLLM.");
  if (receipt.lapsed_processes() > 0) {
    receipt.add_unreached(
        "The memory of the correctors or workers that did not answer, until they are back.");
  }
  *receipt.mutable_erase_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  return receipt;
}

absl::Status Upkeep::ReadBackup(
    const std::function<absl::Status(const v1::ReadBackupResponse&)>& send) {
  constexpr size_t kPieceBytes = 1 << 20;
  const std::lock_guard lock(files_mutex_);
  std::error_code error;
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder_.scratch(), error); };
  RETURN_IF_ERROR(notes_.Checkpoint(folder_.scratch()));
  v1::ReadBackupResponse piece;
  std::string& data = *piece.mutable_data();
  for (const auto& entry : std::filesystem::directory_iterator(folder_.scratch(), error)) {
    ASSIGN_OR_RETURN(const File file, OpenFile(entry.path()));
    piece.set_file(entry.path().filename());
    do {
      data.resize(kPieceBytes);
      data.resize(std::fread(data.data(), 1, data.size(), file.get()));
      if (std::ferror(file.get())) return Internal("cannot read {}", entry.path().string());
      RETURN_IF_ERROR(send(piece));
    } while (data.size() == kPieceBytes);
  }
  return error ? Internal("cannot list the backup: {}", error.message()) : absl::OkStatus();
}

}  // namespace memshift
