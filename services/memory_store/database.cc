#include "services/memory_store/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

// In place of RocksDB's log file, at which Debian's build aborts once the disk is full. Lower
// levels print keys.
class OurLog final : public rocksdb::Logger {
 public:
  OurLog() : Logger(rocksdb::WARN_LEVEL) {}

  using Logger::Logv;
  void LogHeader(const char* /*format*/, va_list /*values*/) override {}
  void Logv(const char* format, va_list values) override {
    char line[512];
    std::vsnprintf(line, sizeof line, format, values);
    spdlog::debug("rocksdb: {}", line);
  }
};

// Leaves postings out of the filters, which stay in memory. They are most of the rows, and only
// ever scanned. Tables record the name, so another rule needs another name.
class AllButPostings final : public rocksdb::SliceTransform {
 public:
  const char* Name() const override { return "memshift.AllButPostings"; }
  rocksdb::Slice Transform(const rocksdb::Slice& key) const override { return key; }
  bool InDomain(const rocksdb::Slice& key) const override {
    return !IndexKeys::IsPosting(key.ToStringView());
  }
};

}  // namespace

absl::Status FromRocks(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  if (status.IsNoSpace()) return ResourceExhausted("the store's disk is full");
  if (status.IsCorruption()) return DataLoss("stored data is damaged ({})", status.ToString());
  return Internal("the store's disk failed ({})", status.ToString());
}

rocksdb::Options NoteDatabaseOptions(bool compress) {
  rocksdb::BlockBasedTableOptions table;
  table.block_cache = rocksdb::NewLRUCache(32 << 20, /*num_shard_bits=*/2);
  table.filter_policy.reset(rocksdb::NewBloomFilterPolicy(10));
  table.whole_key_filtering = false;
  table.checksum = rocksdb::kXXH3;
  rocksdb::Options rocks;
  rocks.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  rocks.prefix_extractor = std::make_shared<AllButPostings>();
  rocks.compression = compress ? rocksdb::kLZ4Compression : rocksdb::kNoCompression;
  rocks.write_buffer_size = 16 << 20;
  rocks.level_compaction_dynamic_level_bytes = true;
  return rocks;
}

absl::StatusOr<std::unique_ptr<rocksdb::DB>> OpenDatabase(const std::string& path,
                                                          rocksdb::Options options) {
  options.create_if_missing = true;
  // Both databases and the sockets fit the usual limit of 1,024 descriptors.
  options.max_open_files = 256;
  options.info_log = std::make_shared<OurLog>();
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

template <typename Reader>
absl::StatusOr<std::optional<std::string>> RocksReader<Reader>::Get(const std::string& key) const {
  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  std::string value;
  const rocksdb::Status status = db_.Get(options, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  RETURN_IF_ERROR(FromRocks(status));
  return value;
}

template <typename Reader>
absl::Status RocksReader<Reader>::Scan(const std::string& prefix, const std::string& from,
                                       RowReader::Visitor visit) const {
  // Without a bound, the last step would walk over the deleted rows of other owners.
  const std::string end = PrefixEnd(prefix);
  const rocksdb::Slice bound(end);

  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  options.iterate_upper_bound = &bound;
  options.total_order_seek = true;  // The filters know whole keys, and no prefixes.
  const std::unique_ptr<rocksdb::Iterator> row(db_.NewIterator(options));
  for (row->Seek(prefix + from); row->Valid(); row->Next()) {
    ASSIGN_OR_RETURN(const bool more, visit(row->key().ToStringView().substr(prefix.size()),
                                            row->value().ToStringView()));
    if (!more) break;
  }
  return FromRocks(row->status());
}

template class RocksReader<RowReader>;
template class RocksReader<Transaction>;
template class RocksReader<Records>;

}  // namespace memshift
