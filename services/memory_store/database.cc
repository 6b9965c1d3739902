#include "services/memory_store/database.h"

#include "base/status.h"

namespace memshift {

absl::Status FromRocks(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsNoSpace()) return ResourceExhausted("the store's disk is full");
  if (status.IsCorruption()) return DataLoss("stored data is damaged ({})", status.ToString());
  return Internal("the store's disk failed ({})", status.ToString());
}

absl::StatusOr<std::unique_ptr<rocksdb::DB>> OpenDatabase(const std::string& path,
                                                          rocksdb::Options options) {
  options.create_if_missing = true;
  // Both databases and the sockets fit the usual limit of 1,024 descriptors.
  options.max_open_files = 256;
  // RocksDB's own files stay small, and its log, which at lower levels prints keys, stays quiet.
  options.info_log_level = rocksdb::WARN_LEVEL;
  options.keep_log_file_num = 2;
  options.max_log_file_size = 1 << 20;
  options.max_manifest_file_size = 4 << 20;
  options.manifest_preallocation_size = 64 << 10;
  options.stats_dump_period_sec = 0;
  rocksdb::DB* db = nullptr;
  RETURN_IF_ERROR(Annotate(FromRocks(rocksdb::DB::Open(options, path, &db)), path));
  return std::unique_ptr<rocksdb::DB>(db);
}

absl::Status WriteRows(rocksdb::DB& db, const rocksdb::WriteOptions& options,
                       rocksdb::WriteBatch& batch) {
  rocksdb::Status status = db.Write(options, &batch);
  if (!status.ok() && db.Resume().ok()) status = db.Write(options, &batch);
  return FromRocks(status);
}

absl::StatusOr<std::optional<std::string>> RowReader::Get(const std::string& key) const {
  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  std::string value;
  const rocksdb::Status status = db_.Get(options, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  RETURN_IF_ERROR(FromRocks(status));
  return value;
}

absl::Status RowReader::Scan(const std::string& prefix, const std::string& from,
                             Visitor visit) const {
  // Without a bound, the last step would walk over the deleted rows of other owners.
  std::string end = prefix;
  while (end.ends_with('\xff')) end.pop_back();
  MEMSHIFT_CHECK(!end.empty());
  ++end.back();
  const rocksdb::Slice bound(end);

  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  options.iterate_upper_bound = &bound;
  const std::unique_ptr<rocksdb::Iterator> row(db_.NewIterator(options));
  for (row->Seek(prefix + from); row->Valid(); row->Next()) {
    ASSIGN_OR_RETURN(const bool more, visit(row->key().ToStringView().substr(prefix.size()),
                                            row->value().ToStringView()));
    if (!more) break;
  }
  return FromRocks(row->status());
}

}  // namespace memshift
