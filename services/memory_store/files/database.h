// What the note and chunk databases share of RocksDB.
#pragma once

#include <rocksdb/db.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "base/mutex.h"

namespace memshift {

// A full disk is RESOURCE_EXHAUSTED, and damage is DATA_LOSS.
absl::Status FromRocks(const rocksdb::Status& status);

rocksdb::Options NoteDatabaseOptions(bool compress);

using DbHandle = std::shared_ptr<rocksdb::DB>;

// Creates the database if it is missing, unless `read_only`, which changes no file.
absl::StatusOr<DbHandle> OpenDatabase(const std::string& path, rocksdb::Options options,
                                      bool read_only = false);

// A RocksDB that outlasts a full or failing disk. After a failed write it serves only reads. Once
// the disk takes a probe again, it is closed and opened anew: RocksDB's own recovery goes on with
// the file that failed, and asserts. Threads may share one.
class Database {
 public:
  struct Opening {
    rocksdb::Options options;
    bool read_only = false;
    // After a failure: the last write that was done. A later one may be in the log all the same.
    std::optional<uint64_t> last_sequence;
  };
  using Opener = std::function<absl::StatusOr<DbHandle>(const Opening&)>;

  // If the disk is what fails, the database is read-only for now.
  static absl::StatusOr<std::unique_ptr<Database>> Open(std::string path, rocksdb::Options options,
                                                        Opener opener);

  // Hold a handle no longer than one job, since it is in the way of a recovery.
  absl::StatusOr<DbHandle> ForReading() const;
  absl::StatusOr<DbHandle> ForWriting();
  absl::Status Write(const rocksdb::WriteOptions& options, rocksdb::WriteBatch& batch);

 private:
  class Failure;

  Database(std::string path, rocksdb::Options options, Opener opener);
  absl::Status Reopen() REQUIRES(mutex_);

  const std::string path_;
  const Opener opener_;
  const std::shared_ptr<Failure> failure_;
  mutable Mutex mutex_;
  Opening opening_ GUARDED_BY(mutex_);
  DbHandle db_ GUARDED_BY(mutex_);  // null if it cannot even be read
  absl::Time next_try_ GUARDED_BY(mutex_) = absl::InfinitePast();
};

// For after a compaction: returns once the files that it replaced are gone, and with them the list
// of files, which names their first and last keys.
absl::Status ShedOldFiles(rocksdb::DB& db);

class RowReader {
 public:
  // Takes the key, less the scan's prefix, and the value. Returns whether to go on.
  using Visitor = absl::FunctionRef<absl::StatusOr<bool>(std::string_view, std::string_view)>;

  // Reads the rows as they are at each call.
  explicit RowReader(const Database& database)
      : open_([&database] { return database.ForReading(); }) {}
  // The same, or as of `snapshot`.
  explicit RowReader(DbHandle db, const rocksdb::Snapshot* snapshot = nullptr)
      : open_([db = std::move(db)] { return db; }), snapshot_(snapshot) {}

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) const;
  // Visits in order the keys that start with `prefix`, beginning at `prefix + from`.
  absl::Status Scan(const std::string& prefix, const std::string& from, Visitor visit) const;

 private:
  const std::function<absl::StatusOr<DbHandle>()> open_;
  const rocksdb::Snapshot* snapshot_ = nullptr;
};

}  // namespace memshift
