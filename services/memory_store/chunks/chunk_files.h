#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "base/mutex.h"
#include "memshift/v1/chunk.pb.h"
#include "services/memory_store/chunks/chunk_record.h"
#include "services/memory_store/files/database.h"

namespace memshift {

// The chunks on disk: a RocksDB with parts in blob files, and a thread that gives back the space
// of discarded ones. Threads may share it.
//
// There is no write-ahead log, so KV is written once and never delays a note's sync. A crash loses
// the latest rows but keeps their order, and a head is empty until its last part is written: a
// chunk with a filled head is whole.
class ChunkFiles {
 public:
  struct Options {
    std::string path;
    int64_t budget = 0;
    rocksdb::Env* env = nullptr;  // Null is the real disk.
  };

  // Fills `found` with the whole chunks, oldest first. A damaged database is started afresh.
  static absl::StatusOr<std::unique_ptr<ChunkFiles>> Open(const Options& options,
                                                          std::vector<ChunkRecord>& found);
  ~ChunkFiles();

  // Starts the thread. `on_damage` is called when any chunk may be lost: after damage in an unknown
  // one, and after a failed write, which empties the database.
  void StartReclaiming(std::function<void()> on_damage);
  void StopReclaiming();

  // Writes part number `chunk.part_count`. Waits while too much space is yet to be given back.
  absl::Status WritePart(const ChunkRecord& chunk, const v1::ChunkPart& part,
                         const Interrupt& interrupt);
  absl::Status WriteHead(const ChunkRecord& chunk);

  // Fails unless the bytes match their checksum.
  absl::Status ReadPart(const ChunkRecord& chunk, int index, v1::ChunkPart& part) const;

  // Returns once no file has a chunk that was discarded before. It may rewrite all the others.
  absl::Status Purge(const Interrupt& interrupt);

  // Stops the thread, and returns once every write and discard is on the disk.
  absl::Status Settle();

  // Queues the chunk's rows for deletion. Does not touch the disk.
  void Discard(const ChunkRecord& chunk);

 private:
  explicit ChunkFiles(int64_t step) : step_(step), dead_bytes_(step) {}

  static absl::StatusOr<std::unique_ptr<ChunkFiles>> TryOpen(const Options& options,
                                                             std::vector<ChunkRecord>& found);
  absl::Status FindChunks(std::vector<ChunkRecord>& found);
  absl::Status Write(rocksdb::WriteBatch& batch);
  absl::Status DeleteDiscarded();
  absl::Status Flush();
  absl::Status Compact(rocksdb::DB& db, double oldest_share);
  absl::Status Reclaim();
  absl::Status Tidy(bool reclaims, bool flushes);
  void ReclaimUntilStopped();

  std::function<void()> on_damage_ = [] {};
  std::unique_ptr<Database> database_;
  const int64_t step_;  // How many dead bytes are worth a compaction.
  std::atomic<bool> stopping_ = false;
  std::thread reclaimer_;
  Mutex tidy_mutex_;  // Held while deleting and compacting.

  Mutex mutex_;
  std::vector<ChunkRecord> discarded_ GUARDED_BY(mutex_);
  // Discarded since the last compaction began. What the last run left is unknown, so the thread
  // starts with a pass.
  int64_t dead_bytes_ GUARDED_BY(mutex_);
  absl::Status reclaim_status_ GUARDED_BY(mutex_);  // Of the last attempt.
};

}  // namespace memshift
