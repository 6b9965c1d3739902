#pragma once

#include <atomic>
#include <memory>

#include "base/ticker.h"
#include "services/memory_store/files/database.h"
#include "services/memory_store/records/embedded/embedded_records.h"
#include "services/memory_store/records/embedded/high_water.h"

namespace memshift {

// The embedded notes' database, with the checks and the maintenance of its files. Threads may share
// it.
class NoteFiles {
 public:
  explicit NoteFiles(EmbeddedOptions options);
  // Flushes, so that a clean stop leaves no note in a log.
  ~NoteFiles();

  absl::Status Open();
  Database& database() const { return *database_; }

  // Returns once the batch is on disk.
  absl::Status Commit(rocksdb::WriteBatch& batch, bool outdates_a_note);
  // As those of Records. `stopping` may be null in the first.
  absl::Status Purge(const std::vector<std::string>& prefixes, std::atomic<bool>* stopping) const;
  absl::Status Scrub(std::atomic<bool>& stopping);

 private:
  class SkipLaterWrites;

  absl::StatusOr<DbHandle> OpenChecked(const Database::Opening& opening);
  absl::StatusOr<DbHandle> OpenUnchanged(const rocksdb::Options& rocks,
                                         const HighWater::Mark& wanted) const;

  const EmbeddedOptions options_;
  const std::shared_ptr<HighWater> high_water_ = std::make_shared<HighWater>(options_.path);
  const std::unique_ptr<SkipLaterWrites> filter_;
  std::atomic<bool> has_old_text_ = false;
  std::unique_ptr<Database> database_;
  Ticker syncer_{absl::Seconds(1), [this] { high_water_->Sync(); }};
};

}  // namespace memshift
