#include "services/memory_store/database.h"

#include <algorithm>

#include "absl/time/clock.h"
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
  options.max_manifest_file_size = 1;  // Each change starts a new one; see ShedOldFiles.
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

absl::Status ShedOldFiles(rocksdb::DB& db) {
  // A new manifest starts with the state before its change, so it takes one more.
  rocksdb::WriteBatch nothing;
  RETURN_IF_ERROR(FromRocks(nothing.Delete("-")));
  RETURN_IF_ERROR(WriteRows(db, {}, nothing));
  RETURN_IF_ERROR(FromRocks(db.Flush({})));
  std::vector<std::string> files;
  RETURN_IF_ERROR(FromRocks(db.GetEnv()->GetChildren(db.GetName(), &files)));
  std::erase_if(files, [](const std::string& name) {
    return !name.ends_with(".sst") && !name.ends_with(".blob") && !name.starts_with("MANIFEST");
  });
  // One that is not in use is either being read, and then goes, or being written.
  for (const absl::Time end = absl::Now() + absl::Minutes(5); absl::Now() < end;
       absl::SleepFor(absl::Milliseconds(10))) {
    std::vector<std::string> live;
    uint64_t manifest_size = 0;
    RETURN_IF_ERROR(FromRocks(db.GetLiveFiles(live, &manifest_size, /*flush_memtable=*/false)));
    std::erase_if(files, [&](const std::string& name) {
      return std::ranges::count(live, "/" + name) > 0 ||
             db.GetEnv()->FileExists(db.GetName() + "/" + name).IsNotFound();
    });
    if (files.empty()) return absl::OkStatus();
  }
  return Unavailable("old files of {} are still in use", db.GetName());
}

std::string PrefixEnd(std::string prefix) {
  while (prefix.ends_with('\xff')) prefix.pop_back();
  MEMSHIFT_CHECK(!prefix.empty());
  ++prefix.back();
  return prefix;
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
  const std::string end = PrefixEnd(prefix);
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
