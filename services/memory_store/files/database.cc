#include "services/memory_store/files/database.h"

#include <rocksdb/cache.h>
#include <rocksdb/filter_policy.h>
#include <rocksdb/listener.h>
#include <rocksdb/slice_transform.h>
#include <rocksdb/table.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/memory_store/records/keys.h"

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
    // Newer releases say these of every table that an older one wrote.
    for (const char* harmless : {"Tail prefetch size", "epoch numbers are inferred"}) {
      if (std::string_view(line).find(harmless) != std::string_view::npos) return;
    }
    spdlog::warn("rocksdb: {}", line);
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
  table.format_version = 5;  // the newest that every supported RocksDB reads
  table.checksum = rocksdb::kXXH3;
  rocksdb::Options rocks;
  rocks.table_factory.reset(rocksdb::NewBlockBasedTableFactory(table));
  rocks.prefix_extractor = std::make_shared<AllButPostings>();
  rocks.compression = compress ? rocksdb::kLZ4Compression : rocksdb::kNoCompression;
  rocks.write_buffer_size = 16 << 20;
  rocks.level_compaction_dynamic_level_bytes = true;
  return rocks;
}

absl::StatusOr<DbHandle> OpenDatabase(const std::string& path, rocksdb::Options options,
                                      bool read_only) {
  options.create_if_missing = !read_only;
  // Both databases and the sockets fit the usual limit of 1,024 descriptors.
  options.max_open_files = 256;
  options.info_log = std::make_shared<OurLog>();
  options.max_manifest_file_size = 1;  // Each change starts a new one; see ShedOldFiles.
#if ROCKSDB_MAJOR * 100 + ROCKSDB_MINOR >= 1009
  options.max_manifest_space_amp_pct = 0;
#endif
  options.manifest_preallocation_size = 64 << 10;
  options.stats_dump_period_sec = 0;
  // RocksDB would make it too, after logging an error.
  if (!read_only) options.env->CreateDirIfMissing(path).PermitUncheckedError();
#if ROCKSDB_MAJOR >= 10
  std::unique_ptr<rocksdb::DB> db;
#else
  rocksdb::DB* db = nullptr;
#endif
  const rocksdb::Status status = read_only ? rocksdb::DB::OpenForReadOnly(options, path, &db)
                                           : rocksdb::DB::Open(options, path, &db);
  RETURN_IF_ERROR(Annotate(FromRocks(status), path));
  return DbHandle(std::move(db));  // NOLINT(performance-move-const-arg)
}

// Why the database takes no writes. RocksDB's own threads report here too.
class Database::Failure final : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    // Or one bad byte that a compaction meets would stop all writes. Reads of it still fail.
    if (reason == rocksdb::BackgroundErrorReason::kCompaction && error->IsCorruption()) {
      *error = rocksdb::Status::OK();
    } else {
      Set(FromRocks(*error));
    }
  }
  void OnErrorRecoveryBegin(rocksdb::BackgroundErrorReason /*reason*/, rocksdb::Status /*error*/,
                            bool* goes_ahead) override {
    *goes_ahead = false;
  }

  void Set(absl::Status status) {
    const MutexLock lock(mutex_);
    status_ = std::move(status);
  }
  absl::Status status() const {
    const MutexLock lock(mutex_);
    return status_;
  }

 private:
  mutable Mutex mutex_;
  absl::Status status_ GUARDED_BY(mutex_);
};

Database::Database(std::string path, rocksdb::Options options, Opener opener)
    : path_(std::move(path)),
      opener_(std::move(opener)),
      failure_(std::make_shared<Failure>()),
      opening_{std::move(options)} {
  opening_.options.listeners.push_back(failure_);
  opening_.options.max_bgerror_resume_count = 0;
}

absl::StatusOr<std::unique_ptr<Database>> Database::Open(std::string path, rocksdb::Options options,
                                                         Opener opener) {
  std::unique_ptr<Database> database(
      new Database(std::move(path), std::move(options), std::move(opener)));
  const MutexLock lock(database->mutex_);
  absl::Status status = database->Reopen();
  if (absl::IsDataLoss(status) || absl::IsFailedPrecondition(status)) return status;
  if (!status.ok()) spdlog::error("taking no writes for now: {}", Message(status));
  return database;
}

absl::Status Database::Reopen() {
  db_ = nullptr;
  failure_->Set(absl::OkStatus());
  auto opened = opener_(opening_);
  absl::Status status = opened.status();
  if (!status.ok()) {
    failure_->Set(status);
    next_try_ = absl::Now() + absl::Seconds(1);
    opened = opener_({opening_.options, /*read_only=*/true, opening_.last_sequence});
  }
  db_ = opened.value_or(nullptr);
  return status;
}

absl::StatusOr<DbHandle> Database::ForReading() const {
  const MutexLock lock(mutex_);
  if (db_ == nullptr) return failure_->status();
  return db_;
}

absl::StatusOr<DbHandle> Database::ForWriting() {
  const MutexLock lock(mutex_);
  absl::Status failure = failure_->status();
  if (failure.ok()) return db_;
  if (absl::Now() < next_try_) return failure;
  rocksdb::Env& disk = *opening_.options.env;
  disk.CreateDirIfMissing(path_).PermitUncheckedError();
  const std::string probe = path_ + "/probe";
  const rocksdb::Status probed =
      rocksdb::WriteStringToFile(&disk, std::string(64 << 10, ' '), probe, /*should_sync=*/true);
  disk.DeleteFile(probe).PermitUncheckedError();
  RETURN_IF_ERROR(FromRocks(probed));

  // New readers wait at the lock, while those that have a handle finish.
  for (const absl::Time end = absl::Now() + absl::Seconds(1); db_.use_count() > 1;
       absl::SleepFor(absl::Milliseconds(1))) {
    if (absl::Now() < end) continue;
    next_try_ = end + absl::Seconds(1);
    return failure;
  }
  if (db_ != nullptr) opening_.last_sequence = db_->GetLatestSequenceNumber();
  RETURN_IF_ERROR(Reopen());
  spdlog::info("{} takes writes again", path_);
  return db_;
}

absl::Status Database::Write(const rocksdb::WriteOptions& options, rocksdb::WriteBatch& batch) {
  ASSIGN_OR_RETURN(const DbHandle db, ForWriting());
  absl::Status status = FromRocks(db->Write(options, &batch));
  if (!status.ok()) failure_->Set(status);
  return status;
}

absl::Status ShedOldFiles(rocksdb::DB& db) {
  // A new manifest starts with the state before its change, so it takes one more.
  rocksdb::WriteOptions synced;
  synced.sync = true;
  RETURN_IF_ERROR(FromRocks(db.Delete(synced, "-")));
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

absl::StatusOr<std::optional<std::string>> RowReader::Get(const std::string& key) const {
  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  std::string value;
  ASSIGN_OR_RETURN(const DbHandle db, open_());
  const rocksdb::Status status = db->Get(options, key, &value);
  if (status.IsNotFound()) return std::nullopt;
  RETURN_IF_ERROR(FromRocks(status));
  return value;
}

absl::Status RowReader::Scan(const std::string& prefix, const std::string& from,
                             RowReader::Visitor visit) const {
  // Without a bound, the last step would walk over the deleted rows of other owners.
  const std::string end = PrefixEnd(prefix);
  const rocksdb::Slice bound(end);

  rocksdb::ReadOptions options;
  options.snapshot = snapshot_;
  options.iterate_upper_bound = &bound;
  options.total_order_seek = true;  // The filters know whole keys, and no prefixes.
  ASSIGN_OR_RETURN(const DbHandle db, open_());
  const std::unique_ptr<rocksdb::Iterator> row(db->NewIterator(options));
  for (row->Seek(prefix + from); row->Valid(); row->Next()) {
    ASSIGN_OR_RETURN(const bool more, visit(row->key().ToStringView().substr(prefix.size()),
                                            row->value().ToStringView()));
    if (!more) break;
  }
  return FromRocks(row->status());
}

}  // namespace memshift
