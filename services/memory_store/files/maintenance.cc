#include "services/memory_store/files/maintenance.h"

#include <google/protobuf/util/time_util.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_join.h"
#include "base/secret.h"
#include "base/status.h"
#include "services/memory_store/records/keys.h"

namespace memshift {

absl::StatusOr<v1::EraseOwnerResponse> Maintenance::Erase(const std::string& tenant,
                                                          const v1::Owner& owner,
                                                          const Interrupt& interrupt) {
  v1::EraseOwnerResponse receipt;
  receipt.set_id(NewSecret());
  // Marked before it is logged, or a restart could repeat it on notes that came later.
  ASSIGN_OR_RETURN(const NoteStore::Erased erased, notes_.Erase(tenant, owner, receipt.id()));
  receipt.set_notes(erased.notes);
  std::vector<std::string> absent;
  ASSIGN_OR_RETURN(
      const Confirmations heard,
      membership_ != nullptr
          ? membership_->AwaitErasure(receipt.id(), interrupt, absent)
          : EraseHere({{receipt.id(), OwnerHash(OwnerPrefix(tenant, owner))}}, interrupt));
  receipt.set_confirmed_processes(heard.confirmed.size());
  receipt.set_lapsed_processes(heard.leased.size() - heard.confirmed.size());
  const MutexLock lock(files_mutex_);
  RETURN_IF_ERROR(notes_.Purge(erased));

  receipt.add_unreached("Backups that were made earlier. A restore repeats this erasure.");
  receipt.add_unreached("The caches and logs of outside engines, such as vLLM.");
  if (receipt.lapsed_processes() > 0) {
    receipt.add_unreached(
        "The memory of the correctors or workers that did not answer, until they are back.");
  }
  if (membership_ != nullptr) {
    receipt.add_unreached(
        "PostgreSQL's write-ahead log and backups, and the space of its deleted rows until that is "
        "reused.");
  }
  if (!absent.empty()) {
    receipt.add_unreached(
        "The KV of these stores, which are down and erase it before they serve again: " +
        absl::StrJoin(absent, ", "));
  }
  *receipt.mutable_erase_time() = google::protobuf::util::TimeUtil::GetCurrentTime();
  return receipt;
}

absl::StatusOr<Confirmations> Maintenance::EraseHere(const std::vector<LoggedErasure>& erasures,
                                                     const Interrupt& interrupt) {
  Confirmations heard;
  for (const LoggedErasure& erasure : erasures) {
    ASSIGN_OR_RETURN(heard, watchers_.Await(erasure.owner_hash));
  }
  RETURN_IF_ERROR(EraseFiles(erasures, interrupt));
  return heard;
}

// Logged last, so that CatchUp finishes what a crash has cut.
absl::Status Maintenance::EraseFiles(const std::vector<LoggedErasure>& erasures,
                                     const Interrupt& interrupt) {
  std::set<std::string> owners;
  for (const LoggedErasure& erasure : erasures) owners.insert(erasure.owner_hash);
  RETURN_IF_ERROR(chunks_.Erase(owners, interrupt));
  RETURN_IF_ERROR(pages_.Erase(owners, interrupt));
  return AddToErasureLog(folder_.erasures(), {erasures});
}

absl::Status Maintenance::CatchUp(const Interrupt& interrupt) {
  ASSIGN_OR_RETURN(const auto log, ReadErasureLog(folder_.erasures()));
  RETURN_IF_ERROR(notes_.Replay(log.erasures));
  ASSIGN_OR_RETURN(const auto marked, notes_.Erasures());
  watchers_.Recall(marked);
  const std::vector<LoggedErasure> due = Without(marked, log.erasures);
  if (!due.empty()) RETURN_IF_ERROR(EraseFiles(due, interrupt));
  return absl::OkStatus();
}

absl::Status Maintenance::LogHistory() {
  ASSIGN_OR_RETURN(std::string history, notes_.History());
  if (!history.empty())
    RETURN_IF_ERROR(AddToErasureLog(folder_.erasures(), {.histories = {history}}));
  if (!history.empty() && history != kFirstHistory) return absl::OkStatus();
  RETURN_IF_ERROR(notes_.BeginHistory(history));
  ASSIGN_OR_RETURN(history, notes_.History());
  return AddToErasureLog(folder_.erasures(), {.histories = {history}});
}

absl::Status Maintenance::Scrub(bool has_old_kv, std::atomic<bool>& stopping) {
  const Interrupt until_stop = [&] { return stopping ? Cancelled("stopping") : absl::OkStatus(); };
  files_mutex_.Lock();
  absl::Status status = records_.Scrub(stopping);
  files_mutex_.Unlock();
  if (has_old_kv) status.Update(chunks_.Purge(until_stop));
  if (has_old_kv) status.Update(pages_.Purge(until_stop));
  return status;
}

absl::Status Maintenance::ReadBackup(
    const std::function<absl::Status(const v1::ReadBackupResponse&)>& send) {
  constexpr size_t kPieceBytes = 1 << 20;
  const MutexLock lock(files_mutex_);
  std::error_code error;
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(folder_.scratch(), error); };
  RETURN_IF_ERROR(records_.Checkpoint(folder_.scratch()));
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
