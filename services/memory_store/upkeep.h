#pragma once

#include <functional>
#include <mutex>

#include "memshift/v1/backup.pb.h"
#include "services/memory_store/data_folder.h"
#include "services/memory_store/session_pages.h"
#include "services/memory_store/watchers.h"

namespace memshift {

// Erasures and backups, which concern all of a store's files. Threads may share it.
class Upkeep {
 public:
  // All must outlive this.
  Upkeep(const DataFolder& folder, NoteStore& notes, ChunkStore& chunks, SessionPages& pages,
         Watchers& watchers)
      : folder_(folder), notes_(notes), chunks_(chunks), pages_(pages), watchers_(watchers) {}

  // Once the notes are gone it goes on even if the caller has left, unless a stream is in its way.
  absl::StatusOr<v1::EraseOwnerResponse> Erase(const std::string& tenant, const v1::Owner& owner,
                                               const Interrupt& interrupt);

  absl::Status ReadBackup(const std::function<absl::Status(const v1::ReadBackupResponse&)>& send);

 private:
  const DataFolder& folder_;
  NoteStore& notes_;
  ChunkStore& chunks_;
  SessionPages& pages_;
  Watchers& watchers_;
  std::mutex log_mutex_;
  std::mutex files_mutex_;  // A backup links the files that an erasure must remove.
};

}  // namespace memshift
