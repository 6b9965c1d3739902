#pragma once

#include <rocksdb/listener.h>

#include <filesystem>
#include <optional>

#include "absl/status/statusor.h"
#include "base/mutex.h"

namespace memshift {

// A file beside the notes that says how far their writes are known to have come. A log or a
// manifest that has lost its end looks to RocksDB like one that a crash has cut, and only this
// tells them apart. It is written after the log's sync and has none of its own, so it may lag but
// never leads. Threads may share one.
class HighWater final : public rocksdb::EventListener {
 public:
  struct Mark {
    static Mark Of(rocksdb::DB& db);

    uint64_t sequence = 0;
    uint64_t first_log = 0;    // The writes of earlier ones are in tables.
    bool is_scrubbed = false;  // The store stopped with no old text in its files.
  };

  explicit HighWater(const std::filesystem::path& database) : path_(database / "HIGH-WATER") {}
  ~HighWater() override;

  const std::filesystem::path& path() const { return path_; }

  // Nothing if there is no file, as in a folder of the first release.
  absl::StatusOr<std::optional<Mark>> Read() const;
  // Writes the file anew. Call before the others.
  absl::Status Start(const Mark& mark);
  void Raise(const Mark& mark);
  void Sync();

  void OnFlushCompleted(rocksdb::DB* db, const rocksdb::FlushJobInfo& /*job*/) override {
    Raise(Mark::Of(*db));
  }

 private:
  const std::filesystem::path path_;
  Mutex mutex_;
  int file_ GUARDED_BY(mutex_) = -1;
  Mark mark_ GUARDED_BY(mutex_);
  bool is_synced_ GUARDED_BY(mutex_) = true;
};

}  // namespace memshift
