#pragma once

#include <array>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/interrupt.h"
#include "memshift/v1/chunk.pb.h"
#include "memshift/v1/memory.pb.h"
#include "services/memory_store/erasure_log.h"

namespace rocksdb {
class DB;
class Env;
}  // namespace rocksdb

namespace memshift {

class NoteBatch;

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
  struct Options {
    std::string path;
    bool compress = true;
    rocksdb::Env* env = nullptr;  // Null is the real disk.
    // Hears of each change to a text once it is synced, and before its call returns. The changes
    // of one note come in order.
    std::function<void(v1::NoteEvent)> on_change = [](const v1::NoteEvent&) {};
  };

  static absl::StatusOr<std::unique_ptr<NoteStore>> Open(Options options);
  ~NoteStore();

  // Gives a result for each note. If the call itself fails, no note is acknowledged.
  absl::StatusOr<std::vector<absl::StatusOr<v1::PutMemoryResponse>>> Put(
      const std::string& tenant, std::vector<v1::Memory> notes, bool encode,
      const Interrupt& interrupt, const WriteTerms& terms = {});
  absl::Status Delete(const std::string& tenant, const v1::Owner& owner, const std::string& id,
                      const Interrupt& interrupt, const WriteTerms& terms = {});
  // Deletes the notes and receipts whose time has come by `now`. One thread at a time. No read
  // returns an expired note, but its KV and its usage go only here.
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

  // Deletes an owner's notes, and marks this erasure as applied. Returns how many there were. Tells
  // `on_change` nothing.
  absl::StatusOr<int64_t> Erase(const std::string& tenant, const v1::Owner& owner,
                                const std::string& erasure);
  // Rewrites the files that have held the owner's deleted rows.
  absl::Status Purge(const std::string& tenant, const v1::Owner& owner);
  // Erases and purges for those of the log that are not marked, as after a restore. Returns how
  // many.
  absl::StatusOr<int> Replay(const std::vector<LoggedErasure>& log);

  // Links or copies the files into a new folder, as of one moment.
  absl::Status Checkpoint(const std::string& path) const;
  // Reads every row. Returns the number of notes, or DATA_LOSS.
  absl::StatusOr<int64_t> Verify() const;

  // The checksum of the text stored under a NoteKey, or nothing if there is no such note.
  absl::StatusOr<std::optional<uint64_t>> TextChecksum(const std::string& note_key) const;

 private:
  NoteStore(Options options, std::unique_ptr<rocksdb::DB> db);
  std::vector<std::unique_lock<std::mutex>> Lock(const std::vector<std::string>& keys);
  absl::Status WriteWithin(const std::string& tenant, int64_t quota_bytes, NoteBatch& batch);
  absl::Status DeleteDue(const std::vector<std::string>& expiry_keys);

  const Options options_;
  const std::unique_ptr<rocksdb::DB> db_;
  std::array<std::mutex, 256> stripes_;  // See StripeOf. Taken in rising order.
  std::mutex quota_mutex_;
  std::map<std::string, int64_t> growing_;  // by tenant, the bytes that are being written
  int64_t swept_until_ = 0;                 // in Unix seconds; saves walking over deleted expiries
};

}  // namespace memshift
