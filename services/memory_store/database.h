// What the note and chunk databases share of RocksDB.
#pragma once

#include <rocksdb/db.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "services/memory_store/records.h"

namespace memshift {

// A full disk is RESOURCE_EXHAUSTED, and damage is DATA_LOSS.
absl::Status FromRocks(const rocksdb::Status& status);

rocksdb::Options NoteDatabaseOptions(bool compress);

// Creates the database if it is missing.
absl::StatusOr<std::unique_ptr<rocksdb::DB>> OpenDatabase(const std::string& path,
                                                          rocksdb::Options options);

// After a failed write RocksDB refuses all others until it is resumed, which this tries.
absl::Status WriteRows(rocksdb::DB& db, const rocksdb::WriteOptions& options,
                       rocksdb::WriteBatch& batch);

// For after a compaction: returns once the files that it replaced are gone, and with them the list
// of files, which names their first and last keys.
absl::Status ShedOldFiles(rocksdb::DB& db);

// Reads a database as of `snapshot`, or as it is at each call if that is null.
template <typename Reader = RowReader>
class RocksReader : public Reader {
 public:
  explicit RocksReader(rocksdb::DB& db, const rocksdb::Snapshot* snapshot = nullptr)
      : db_(db), snapshot_(snapshot) {}

  absl::StatusOr<std::optional<std::string>> Get(const std::string& key) const override;
  absl::Status Scan(const std::string& prefix, const std::string& from,
                    RowReader::Visitor visit) const override;

 private:
  rocksdb::DB& db_;
  const rocksdb::Snapshot* snapshot_;
};

}  // namespace memshift
