#include "services/memory_store/records/embedded/note_files.h"

#include <rocksdb/convenience.h>
#include <rocksdb/wal_filter.h>

#include <cstring>

#include "absl/time/clock.h"
#include "base/file.h"
#include "base/status.h"
#include "fmt/ranges.h"
#include "services/memory_store/records/keys.h"

namespace memshift {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> FilesEndingWith(const fs::path& folder, const char* extension) {
  std::vector<std::string> names;
  std::error_code error;
  for (const auto& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().extension() == extension) names.push_back(entry.path().filename());
  }
  return names;
}

}  // namespace

// Leaves out of a log the write that failed. Its caller was told so, and no watcher has heard of
// it.
class NoteFiles::SkipLaterWrites final : public rocksdb::WalFilter {
 public:
  const char* Name() const override { return "memshift.SkipLaterWrites"; }
  WalProcessingOption LogRecord(const rocksdb::WriteBatch& batch, rocksdb::WriteBatch* /*changed*/,
                                bool* /*has_changed*/) const override {
    uint64_t sequence = 0;  // A batch starts with it, little-endian.
    std::memcpy(&sequence, batch.Data().data(), sizeof sequence);
    return sequence <= last ? WalProcessingOption::kContinueProcessing
                            : WalProcessingOption::kIgnoreCurrentRecord;
  }

  uint64_t last = UINT64_MAX;
};

NoteFiles::NoteFiles(EmbeddedOptions options)
    : options_(std::move(options)), filter_(std::make_unique<SkipLaterWrites>()) {}

NoteFiles::~NoteFiles() {
  if (database_ == nullptr || options_.read_only) return;
  const absl::StatusOr<DbHandle> db = database_->ForWriting();
  if (!db.ok() || !(*db)->Flush({}).ok()) return;
  HighWater::Mark mark = HighWater::Mark::Of(**db);
  mark.is_scrubbed = !has_old_text_;
  high_water_->Raise(mark);
}

absl::Status NoteFiles::Open() {
  rocksdb::Options rocks = NoteDatabaseOptions(options_.compress);
  if (options_.env) rocks.env = options_.env;
  rocks.wal_filter = filter_.get();
  rocks.listeners.push_back(high_water_);
  ASSIGN_OR_RETURN(database_, Database::Open(options_.path, rocks,
                                             std::bind_front(&NoteFiles::OpenChecked, this)));
  return database_->ForReading().status();
}

absl::StatusOr<DbHandle> NoteFiles::OpenChecked(const Database::Opening& opening) {
  rocksdb::Options rocks = opening.options;
  filter_->last = opening.last_sequence.value_or(UINT64_MAX);
  const auto mark = options_.accepts_loss ? HighWater::Mark() : high_water_->Read();
  RETURN_IF_ERROR(mark.status());
  // With no mark to check the result by, only a cut tail passes for a crash's work.
  if (!*mark) rocks.wal_recovery_mode = rocksdb::WALRecoveryMode::kTolerateCorruptedTailRecords;
  if (*mark || !FilesEndingWith(options_.path, ".log").empty() ||
      !FilesEndingWith(options_.path, ".sst").empty()) {
    auto db = OpenUnchanged(rocks, mark->value_or(HighWater::Mark()));
    if (!db.ok() || opening.read_only || options_.read_only) return db;
    if (!*mark || !(*mark)->is_scrubbed) has_old_text_ = true;
  }
  ASSIGN_OR_RETURN(DbHandle db,
                   OpenDatabase(options_.path, rocks, opening.read_only || options_.read_only));
  if (!opening.read_only) RETURN_IF_ERROR(high_water_->Start(HighWater::Mark::Of(*db)));
  return db;
}

absl::StatusOr<DbHandle> NoteFiles::OpenUnchanged(const rocksdb::Options& rocks,
                                                  const HighWater::Mark& wanted) const {
  const fs::path folder = options_.path;
  const std::string current = ReadFile(folder / "CURRENT").value_or("");
  std::vector<std::string> suspects{current.substr(0, current.size() - 1)};
  if (std::error_code error; !current.starts_with("MANIFEST-") || !current.ends_with('\n') ||
                             current.find('\0') != current.npos ||
                             !fs::exists(folder / suspects[0], error)) {
    return DataLoss("{} is damaged, or the manifest that it names is gone",
                    (folder / "CURRENT").string());
  }
  auto db = OpenDatabase(folder, rocks, /*read_only=*/true);
  const HighWater::Mark found = db.ok() ? HighWater::Mark::Of(**db) : wanted;
  if (db.ok() && found.sequence >= wanted.sequence && found.first_log >= wanted.first_log)
    return db;
  if (found.first_log >= wanted.first_log)
    std::ranges::copy(FilesEndingWith(folder, ".log"), std::back_inserter(suspects));
  if (!db.ok()) {
    // RocksDB blames its manifest for a table that it cannot open.
    for (const std::string& table : FilesEndingWith(folder, ".sst")) {
      if (!rocksdb::VerifySstFileChecksum(rocks, {}, folder / table).ok())
        suspects.push_back(table);
    }
    return DataLoss("{} (the damage is in one of {})", Message(db.status()),
                    fmt::join(suspects, ", "));
  }
  return DataLoss(
      "{}: acknowledged writes are missing, since {} is damaged. Restore a backup, or keep the "
      "rest with `memshift doctor --data FOLDER --accept-loss`",
      folder.string(), fmt::join(suspects, " or "));
}

absl::Status NoteFiles::Commit(rocksdb::WriteBatch& batch, bool outdates_a_note) {
  rocksdb::WriteOptions options;
  options.sync = true;
  RETURN_IF_ERROR(database_->Write(options, batch));
  if (outdates_a_note) has_old_text_ = true;
  if (const auto db = database_->ForReading(); db.ok())
    high_water_->Raise({(*db)->GetLatestSequenceNumber()});
  return absl::OkStatus();
}

absl::Status NoteFiles::Purge(const std::vector<std::string>& prefixes,
                              std::atomic<bool>* stopping) const {
  ASSIGN_OR_RETURN(const DbHandle db, database_->ForWriting());
  // A compaction keeps what an earlier read can still see.
  const uint64_t now = db->GetLatestSequenceNumber();
  for (uint64_t oldest = 0;
       db->GetIntProperty(rocksdb::DB::Properties::kOldestSnapshotSequence, &oldest) &&
       oldest != 0 && oldest < now;) {
    absl::SleepFor(absl::Milliseconds(10));
  }
  RETURN_IF_ERROR(FromRocks(db->Flush({})));
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.exclusive_manual_compaction = false;  // or writes would stall behind a long one
  options.canceled = stopping;
  for (const std::string& prefix : prefixes) {
    const std::string end = PrefixEnd(prefix);
    const rocksdb::Slice range[] = {prefix, end};
    RETURN_IF_ERROR(FromRocks(db->CompactRange(options, &range[0], &range[1])));
  }
  return ShedOldFiles(*db);
}

absl::Status NoteFiles::Scrub(std::atomic<bool>& stopping) {
  if (!has_old_text_.exchange(false)) return absl::OkStatus();
  absl::Status status = Purge({""}, &stopping);
  if (!status.ok()) has_old_text_ = true;
  return status;
}

}  // namespace memshift
