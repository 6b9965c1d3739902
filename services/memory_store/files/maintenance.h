#pragma once

#include <functional>

#include "base/mutex.h"
#include "memshift/v1/backup.pb.h"
#include "services/memory_store/chunks/session_pages.h"
#include "services/memory_store/files/data_folder.h"
#include "services/memory_store/records/postgres/membership.h"
#include "services/memory_store/watch/watchers.h"

namespace memshift {

// Erasures, scrubs and backups, which concern all of a store's files. Threads may share it.
class Maintenance {
 public:
  // All must outlive this. `membership` is null for embedded records.
  Maintenance(const DataFolder& folder, Records& records, NoteStore& notes, ChunkStore& chunks,
              SessionPages& pages, Watchers& watchers, postgres::Membership* membership)
      : folder_(folder),
        records_(records),
        notes_(notes),
        chunks_(chunks),
        pages_(pages),
        watchers_(watchers),
        membership_(membership) {}

  // Once the notes are gone it goes on even if the caller has left, unless a stream is in its way.
  absl::StatusOr<v1::EraseOwnerResponse> Erase(const std::string& tenant, const v1::Owner& owner,
                                               const Interrupt& interrupt);

  // This store's part of erasures that it has announced: its watchers, and then its KV.
  absl::StatusOr<Confirmations> EraseHere(const std::vector<LoggedErasure>& erasures,
                                          const Interrupt& interrupt);
  // Brings the records and the folder to agree on what has been erased, after a restore of either
  // or a time away.
  absl::Status CatchUp(const Interrupt& interrupt);

  // Call after CatchUp. The log then vouches for the backups of these records.
  absl::Status LogHistory();
  // Rewrites the files that still have the text of edited or deleted notes, and those with their
  // KV.
  absl::Status Scrub(bool has_old_kv, std::atomic<bool>& stopping);

  absl::Status ReadBackup(const std::function<absl::Status(const v1::ReadBackupResponse&)>& send);

 private:
  absl::Status EraseFiles(const std::vector<LoggedErasure>& erasures, const Interrupt& interrupt);

  const DataFolder& folder_;
  Records& records_;
  NoteStore& notes_;
  ChunkStore& chunks_;
  SessionPages& pages_;
  Watchers& watchers_;
  postgres::Membership* const membership_;
  Mutex files_mutex_;  // A backup links the files that an erasure must remove.
};

}  // namespace memshift
