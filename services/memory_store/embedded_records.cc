#include "services/memory_store/embedded_records.h"

#include <rocksdb/snapshot.h>
#include <rocksdb/utilities/checkpoint.h>

#include <array>
#include <mutex>

#include "base/status.h"
#include "services/memory_store/note_files.h"

namespace memshift {
namespace {

class RocksSnapshot final : public RocksReader<> {
 public:
  explicit RocksSnapshot(const DbHandle& db)
      : RocksSnapshot(db, std::make_unique<rocksdb::ManagedSnapshot>(db.get())) {}

 private:
  RocksSnapshot(DbHandle db, std::unique_ptr<rocksdb::ManagedSnapshot> moment)
      : RocksReader(std::move(db), moment->snapshot()), moment_(std::move(moment)) {}

  const std::unique_ptr<rocksdb::ManagedSnapshot> moment_;
};

class RocksTransaction final : public RocksReader<Transaction> {
 public:
  RocksTransaction(NoteFiles& files, const OnChange& on_change,
                   std::vector<std::unique_lock<std::mutex>> locks)
      : RocksReader(files.database()),
        files_(files),
        on_change_(on_change),
        locks_(std::move(locks)) {}

  absl::Status Commit(rocksdb::WriteBatch& batch, std::vector<v1::NoteEvent> events) override {
    if (batch.Count() > 0) RETURN_IF_ERROR(files_.Commit(batch, outdates_a_note));
    for (v1::NoteEvent& event : events) on_change_(std::move(event));
    return absl::OkStatus();
  }

 private:
  NoteFiles& files_;
  const OnChange& on_change_;
  const std::vector<std::unique_lock<std::mutex>> locks_;
};

class EmbeddedRecords final : public RocksReader<Records> {
 public:
  EmbeddedRecords(std::unique_ptr<NoteFiles> files, OnChange on_change)
      : RocksReader(files->database()),
        files_(std::move(files)),
        on_change_(std::move(on_change)) {}

  absl::StatusOr<std::unique_ptr<RowReader>> Snapshot() const override {
    ASSIGN_OR_RETURN(const DbHandle db, files_->database().ForReading());
    return std::make_unique<RocksSnapshot>(db);
  }

  absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) override {
    std::vector<std::unique_lock<std::mutex>> locks;
    for (size_t i = 0; i < stripes.size(); ++i) {
      if (stripes[i]) locks.emplace_back(mutexes_[i]);
    }
    return std::make_unique<RocksTransaction>(*files_, on_change_, std::move(locks));
  }

  absl::Status Purge(const std::vector<std::string>& prefixes) override {
    return files_->Purge(prefixes, nullptr);
  }
  absl::Status Scrub(std::atomic<bool>& stopping) override { return files_->Scrub(stopping); }

  absl::Status Checkpoint(const std::string& path) const override {
    ASSIGN_OR_RETURN(const DbHandle db, files_->database().ForWriting());
    rocksdb::Checkpoint* made = nullptr;
    RETURN_IF_ERROR(FromRocks(rocksdb::Checkpoint::Create(db.get(), &made)));
    return FromRocks(std::unique_ptr<rocksdb::Checkpoint>(made)->CreateCheckpoint(path));
  }

 private:
  const std::unique_ptr<NoteFiles> files_;
  const OnChange on_change_;
  std::array<std::mutex, Stripes().size()> mutexes_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Records>> OpenEmbeddedRecords(const EmbeddedOptions& options) {
  auto files = std::make_unique<NoteFiles>(options);
  RETURN_IF_ERROR(files->Open());
  return std::make_unique<EmbeddedRecords>(std::move(files), options.on_change);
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
