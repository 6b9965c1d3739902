#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/interrupt.h"
#include "base/mutex.h"
#include "memshift/v1/chunk.pb.h"
#include "memshift/v1/memory.pb.h"
#include "services/memory_store/files/erasure_log.h"
#include "services/memory_store/records/records.h"

namespace memshift {

// What a write asks for beside its notes, as in memory.proto.
struct WriteTerms {
  std::string request_id;
  std::optional<std::string> if_etag;
  bool if_absent = false;
  int64_t quota_bytes = 0;  // of the tenant, or 0
};

// The notes, as memory.proto describes them. Threads may share it.
class NoteStore {
 public:
  // `records` must outlive this.
  explicit NoteStore(Records& records) : records_(records) {}

  // Gives a result for each note. If the call itself fails, no note is acknowledged.
  absl::StatusOr<std::vector<absl::StatusOr<v1::PutMemoryResponse>>> Put(
      const std::string& tenant, std::vector<v1::Memory> notes, bool encode,
      const Interrupt& interrupt, const WriteTerms& terms = {});
  absl::Status Delete(const std::string& tenant, const v1::Owner& owner, const std::string& id,
                      const Interrupt& interrupt, const WriteTerms& terms = {});
  // Deletes the notes, sessions and receipts whose time has come by `now`. One thread at a time. No
  // read returns an expired note, but its KV and its usage go only here.
  absl::Status DeleteExpired(absl::Time now, const Interrupt& interrupt);

  absl::StatusOr<v1::Memory> Get(const std::string& tenant, const v1::Owner& owner,
                                 const std::string& id) const;
  absl::StatusOr<v1::BatchGetMemoriesResponse> BatchGet(
      const std::string& tenant, const v1::BatchGetMemoriesRequest& request) const;
  absl::StatusOr<v1::ListMemoriesResponse> List(const std::string& tenant,
                                                const v1::ListMemoriesRequest& request) const;
  absl::StatusOr<v1::SearchMemoriesResponse> Search(const std::string& tenant,
                                                    const v1::SearchMemoriesRequest& request,
                                                    const Interrupt& interrupt) const;
  absl::StatusOr<v1::GetUsageResponse> Usage(const std::string& tenant,
                                             const v1::Owner& owner) const;

  absl::Status SetEncodingContext(const std::string& tenant, const std::string& text);
  absl::StatusOr<std::string> EncodingContext(const std::string& tenant) const;

  struct Erased {
    int64_t notes = 0;
    std::vector<OwnerName>
        owners;  // the erased one, and the spaces that have lost LangGraph labels
  };
  // Deletes an owner's notes, and marks this erasure as applied.
  absl::StatusOr<Erased> Erase(const std::string& tenant, const v1::Owner& owner,
                               const std::string& erasure);
  // Deletes the records of the owner's sessions, and rewrites the files that have held their rows.
  absl::Status Purge(const Erased& erased);
  // Erases and purges for those of the log that are not marked, as after a restore.
  absl::Status Replay(const std::vector<LoggedErasure>& log);
  absl::StatusOr<std::vector<LoggedErasure>> Erasures() const;  // that are marked

  absl::StatusOr<std::string> History() const;  // as RecordReader's
  // Gives the records a new history if theirs is still `before`.
  absl::Status BeginHistory(const std::string& before);

  // Reads everything. Returns the number of notes, or DATA_LOSS.
  absl::StatusOr<int64_t> Verify() const;

  // The checksum of the text stored under a NoteKey, or nothing if there is no such note.
  absl::StatusOr<std::optional<uint64_t>> TextChecksum(const std::string& note_key) const;

 private:
  absl::Status Reserve(const RecordReader& stored, const std::string& tenant, int64_t quota_bytes,
                       int64_t bytes);

  Records& records_;
  Mutex quota_mutex_;
  // By tenant, the bytes that are being written.
  std::map<std::string, int64_t> growing_ GUARDED_BY(quota_mutex_);
};

}  // namespace memshift
