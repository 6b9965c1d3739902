#include "services/memory_store/embedded_records.h"

#include <rocksdb/snapshot.h>
#include <rocksdb/utilities/checkpoint.h>

#include <array>
#include <mutex>

#include "absl/time/clock.h"
#include "base/status.h"
#include "services/memory_store/database.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

class RocksSnapshot final : rocksdb::ManagedSnapshot, public RocksReader<> {
 public:
  explicit RocksSnapshot(rocksdb::DB& db) : ManagedSnapshot(&db), RocksReader(db, snapshot()) {}
};

class RocksTransaction final : public RocksReader<Transaction> {
 public:
  RocksTransaction(rocksdb::DB& db, const OnChange& on_change,
                   std::vector<std::unique_lock<std::mutex>> locks)
      : RocksReader(db), database_(db), on_change_(on_change), locks_(std::move(locks)) {}

  absl::Status Commit(rocksdb::WriteBatch& batch, std::vector<v1::NoteEvent> events) override {
    rocksdb::WriteOptions options;
    options.sync = true;
    if (batch.Count() > 0) RETURN_IF_ERROR(WriteRows(database_, options, batch));
    for (v1::NoteEvent& event : events) on_change_(std::move(event));
    return absl::OkStatus();
  }

 private:
  rocksdb::DB& database_;
  const OnChange& on_change_;
  const std::vector<std::unique_lock<std::mutex>> locks_;
};

class EmbeddedRecords final : public RocksReader<Records> {
 public:
  EmbeddedRecords(std::unique_ptr<rocksdb::DB> db, OnChange on_change)
      : RocksReader(*db), database_(std::move(db)), on_change_(std::move(on_change)) {}

  absl::StatusOr<std::unique_ptr<RowReader>> Snapshot() const override {
    return std::make_unique<RocksSnapshot>(*database_);
  }

  absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) override {
    std::vector<std::unique_lock<std::mutex>> locks;
    for (size_t i = 0; i < stripes.size(); ++i) {
      if (stripes[i]) locks.emplace_back(mutexes_[i]);
    }
    return std::make_unique<RocksTransaction>(*database_, on_change_, std::move(locks));
  }

  absl::Status Purge(const std::vector<std::string>& prefixes) override {
    // A compaction keeps what an earlier read can still see.
    const uint64_t now = database_->GetLatestSequenceNumber();
    for (uint64_t oldest = 0;
         database_->GetIntProperty(rocksdb::DB::Properties::kOldestSnapshotSequence, &oldest) &&
         oldest != 0 && oldest < now;) {
      absl::SleepFor(absl::Milliseconds(10));
    }
    RETURN_IF_ERROR(FromRocks(database_->Flush({})));
    rocksdb::CompactRangeOptions options;
    options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
    for (const std::string& prefix : prefixes) {
      const std::string end = PrefixEnd(prefix);
      const rocksdb::Slice range[] = {prefix, end};
      RETURN_IF_ERROR(FromRocks(database_->CompactRange(options, &range[0], &range[1])));
    }
    return ShedOldFiles(*database_);
  }

  absl::Status Checkpoint(const std::string& path) const override {
    rocksdb::Checkpoint* made = nullptr;
    RETURN_IF_ERROR(FromRocks(rocksdb::Checkpoint::Create(database_.get(), &made)));
    return FromRocks(std::unique_ptr<rocksdb::Checkpoint>(made)->CreateCheckpoint(path));
  }

 private:
  const std::unique_ptr<rocksdb::DB> database_;
  const OnChange on_change_;
  std::array<std::mutex, Stripes().size()> mutexes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Records>> OpenEmbeddedRecords(const EmbeddedOptions& options) {
  rocksdb::Options rocks = NoteDatabaseOptions(options.compress);
  if (options.env) rocks.env = options.env;
  ASSIGN_OR_RETURN(auto db, OpenDatabase(options.path, rocks));
  return std::make_unique<EmbeddedRecords>(std::move(db), options.on_change);
}

absl::Status ForEachBatch(const RowReader& rows,
                          const std::function<absl::Status(rocksdb::WriteBatch&)>& take) {
  constexpr size_t kBatchBytes = 2 << 20;
  rocksdb::WriteBatch batch;
  const auto add = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(FromRocks(batch.Put(key, value)));
    if (batch.GetDataSize() < kBatchBytes) return true;
    RETURN_IF_ERROR(take(batch));
    batch.Clear();
    return true;
  };
  RETURN_IF_ERROR(rows.Scan("", "", add));
  return take(batch);
}

}  // namespace memshift
