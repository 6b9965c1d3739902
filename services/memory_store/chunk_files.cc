#include "services/memory_store/chunk_files.h"

#include <rocksdb/listener.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <filesystem>

#include "proto/limits.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/database.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

// By default, one bad byte that a compaction meets would stop all writes until a restart.
class SurviveDamage : public rocksdb::EventListener {
 public:
  void OnBackgroundError(rocksdb::BackgroundErrorReason reason, rocksdb::Status* error) override {
    if (reason == rocksdb::BackgroundErrorReason::kCompaction && error->IsCorruption()) {
      *error = rocksdb::Status::OK();
    }
  }
};

}  // namespace

absl::StatusOr<std::unique_ptr<ChunkFiles>> ChunkFiles::Open(const Options& options,
                                                             std::vector<ChunkRecord>& found) {
  auto files = TryOpen(options, found);
  if (!absl::IsDataLoss(files.status())) return files;
  spdlog::warn("dropping the stored KV, which will be rebuilt: {}", Message(files.status()));
  std::error_code error;
  std::filesystem::remove_all(options.path, error);
  return TryOpen(options, found);
}

absl::StatusOr<std::unique_ptr<ChunkFiles>> ChunkFiles::TryOpen(const Options& options,
                                                                std::vector<ChunkRecord>& found) {
  const int64_t step = std::max<int64_t>(options.budget / 8, 4 << 20);
  rocksdb::Options rocks;
  if (options.env) rocks.env = options.env;
  rocks.enable_blob_files = true;
  rocks.min_blob_size = 1024;
  rocks.write_buffer_size = rocks.blob_file_size = std::min<int64_t>(step / 2, 32 << 20);
  rocks.compression = rocksdb::kNoCompression;
  rocks.num_levels = 2;
  rocks.allow_fallocate = false;
  rocks.listeners.push_back(std::make_shared<SurviveDamage>());
  ASSIGN_OR_RETURN(auto db, OpenDatabase(options.path, rocks));

  std::unique_ptr<ChunkFiles> files(new ChunkFiles(std::move(db), step));
  RETURN_IF_ERROR(files->FindChunks(found));
  // This reads every key. A full disk is no reason not to start.
  if (absl::Status status = files->Compact(0); absl::IsDataLoss(status)) return status;
  return files;
}

// How much the last run left dead is unknown, so the thread starts with a pass.
ChunkFiles::ChunkFiles(std::unique_ptr<rocksdb::DB> db, int64_t step)
    : db_(std::move(db)), step_(step), dead_bytes_(step) {}

ChunkFiles::~ChunkFiles() {
  StopReclaiming();
  DeleteDiscarded().IgnoreError();  // The next start discards them again.
}

absl::Status ChunkFiles::FindChunks(std::vector<ChunkRecord>& found) {
  found.clear();
  const auto add = [&](std::string_view key, std::string_view head) -> absl::StatusOr<bool> {
    if (key.size() < sizeof(uint64_t)) return DataLoss("a chunk's key is damaged");
    const size_t name_size = key.size() - sizeof(uint64_t);
    ChunkRecord chunk{.name = std::string(key.substr(0, name_size)),
                      .generation = ByteReader(key.substr(name_size)).Integer<uint64_t>()};
    if (head.empty()) {
      chunk.part_count = kMaxChunkParts;
      discarded_.push_back(std::move(chunk));
      return true;
    }
    RETURN_IF_ERROR(chunk.DecodeHead(head));
    found.push_back(std::move(chunk));
    return true;
  };
  RETURN_IF_ERROR(RocksReader(*db_).Scan(kHeadPrefix, "", add));
  std::ranges::sort(found, {}, &ChunkRecord::generation);
  return absl::OkStatus();
}

void ChunkFiles::StartReclaiming(std::function<void()> on_damage) {
  reclaimer_ =
      std::thread([this, on_damage = std::move(on_damage)] { ReclaimUntilStopped(on_damage); });
}

void ChunkFiles::StopReclaiming() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (reclaimer_.joinable()) reclaimer_.join();
}

absl::Status ChunkFiles::WritePart(const ChunkRecord& chunk, const v1::ChunkPart& part,
                                   const Interrupt& interrupt) {
  for (std::unique_lock lock(mutex_); dead_bytes_ >= 2 * step_;) {
    RETURN_IF_ERROR(reclaim_status_);
    RETURN_IF_ERROR(interrupt());
    changed_.wait_for(lock, milliseconds(50));
  }
  const std::string key = PartKey(chunk.name, chunk.generation, chunk.part_count);
  std::string checksum;
  AppendInteger(checksum, part.checksum());
  const rocksdb::Slice key_slice(key);
  const std::array<rocksdb::Slice, 2> value = {checksum, part.data()};

  rocksdb::WriteBatch batch(part.data().size() + 2 * key.size() + 64);
  // The empty head lets a restart find stray parts without reading any blob.
  if (chunk.part_count == 0) {
    RETURN_IF_ERROR(FromRocks(batch.Put(HeadKey(chunk.name, chunk.generation), "")));
  }
  RETURN_IF_ERROR(FromRocks(batch.Put(rocksdb::SliceParts(&key_slice, 1),
                                      rocksdb::SliceParts(value.data(), value.size()))));
  return Write(batch);
}

absl::Status ChunkFiles::WriteHead(const ChunkRecord& chunk) {
  rocksdb::WriteBatch batch;
  RETURN_IF_ERROR(FromRocks(batch.Put(HeadKey(chunk.name, chunk.generation), chunk.EncodeHead())));
  return Write(batch);
}

absl::Status ChunkFiles::ReadPart(const ChunkRecord& chunk, int index, v1::ChunkPart& part) const {
  rocksdb::ReadOptions options;
  options.verify_checksums = false;  // RocksDB's CRC32C may lack hardware support; XXH3 is faster.
  rocksdb::PinnableSlice value;
  const rocksdb::Status status = db_->Get(options, db_->DefaultColumnFamily(),
                                          PartKey(chunk.name, chunk.generation, index), &value);
  RETURN_IF_ERROR(FromRocks(status));
  ByteReader reader(value.ToStringView());
  part.set_checksum(reader.Integer<uint64_t>());
  if (!reader.ok() || Checksum(reader.rest()) != part.checksum()) {
    return DataLoss("a stored part does not match its checksum");
  }
  part.mutable_data()->assign(reader.rest());
  return absl::OkStatus();
}

void ChunkFiles::Discard(const ChunkRecord& chunk) {
  const std::lock_guard lock(mutex_);
  discarded_.push_back(
      {.name = chunk.name, .generation = chunk.generation, .part_count = chunk.part_count});
  dead_bytes_ += chunk.charge();
  changed_.notify_all();
}

absl::Status ChunkFiles::Write(rocksdb::WriteBatch& batch) {
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return WriteRows(*db_, options, batch);
}

absl::Status ChunkFiles::DeleteDiscarded() {
  std::unique_lock lock(mutex_);
  while (!discarded_.empty()) {
    ChunkRecord chunk = std::move(discarded_.back());
    discarded_.pop_back();
    lock.unlock();
    rocksdb::WriteBatch batch;
    batch.Delete(HeadKey(chunk.name, chunk.generation));
    for (int part = 0; part < chunk.part_count; ++part) {
      batch.Delete(PartKey(chunk.name, chunk.generation, part));
    }
    absl::Status status = Write(batch);
    lock.lock();
    if (!status.ok()) {
      discarded_.push_back(std::move(chunk));
      return status;
    }
  }
  return absl::OkStatus();
}

// Rewrites the keys, which are small, so that RocksDB learns which blobs are dead and deletes the
// files that hold no others. The live blobs of the oldest share of the files move to new ones.
absl::Status ChunkFiles::Compact(double oldest_share) {
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
  options.blob_garbage_collection_age_cutoff = oldest_share;
  options.canceled = &stopping_;
  return FromRocks(db_->CompactRange(options, nullptr, nullptr));
}

// Leaves at most one step of dead bytes. It moves about a step of live bytes at a time, because
// they are on disk twice until their old files go.
absl::Status ChunkFiles::Reclaim() {
  db_->Resume().PermitUncheckedError();
  RETURN_IF_ERROR(Compact(0));
  constexpr int kRoundsToMoveAll = 10;  // The budget is 8 steps at most.
  for (int round = 0; round < kRoundsToMoveAll; ++round) {
    rocksdb::ColumnFamilyMetaData metadata;
    db_->GetColumnFamilyMetaData(&metadata);
    int64_t dead = 0;
    for (const auto& file : metadata.blob_files) dead += file.garbage_blob_bytes;
    int64_t moved = 0;
    size_t count = 0;
    for (; dead > step_ && moved < step_; ++count) {
      const rocksdb::BlobMetaData& file = metadata.blob_files[count];  // Oldest first.
      dead -= file.garbage_blob_bytes;
      moved += file.total_blob_bytes - file.garbage_blob_bytes;
    }
    if (count == 0) break;
    RETURN_IF_ERROR(Compact(std::min(1.0, (count + 0.5) / metadata.blob_files.size())));
  }
  return absl::OkStatus();
}

absl::Status ChunkFiles::Purge() {
  const std::lock_guard tidying(tidy_mutex_);
  RETURN_IF_ERROR(DeleteDiscarded());
  RETURN_IF_ERROR(Compact(0));
  // As in Reclaim, a step at a time from the oldest file, but up to the last that has dead bytes.
  for (uint64_t last = 0;;) {
    rocksdb::ColumnFamilyMetaData metadata;
    db_->GetColumnFamilyMetaData(&metadata);
    const auto& files = metadata.blob_files;
    for (auto file = files.rbegin(); last == 0 && file != files.rend(); ++file) {
      if (file->garbage_blob_bytes > 0) last = file->blob_file_number;
    }
    size_t count = 0;
    for (int64_t moved = 0;
         count < files.size() && files[count].blob_file_number <= last && moved < step_; ++count) {
      moved += files[count].total_blob_bytes - files[count].garbage_blob_bytes;
    }
    if (count == 0) return ShedOldFiles(*db_);
    RETURN_IF_ERROR(Compact(std::min(1.0, (count + 0.5) / files.size())));
  }
}

void ChunkFiles::ReclaimUntilStopped(const std::function<void()>& on_damage) {
  const auto has_work = [this] { return stopping_ || !discarded_.empty() || dead_bytes_ >= step_; };
  for (std::unique_lock lock(mutex_); !stopping_;) {
    const bool idle = !changed_.wait_for(lock, seconds(2), has_work);
    const int64_t reclaimed = dead_bytes_ >= step_ ? dead_bytes_ : 0;
    lock.unlock();
    std::unique_lock tidying(tidy_mutex_);
    absl::Status status = DeleteDiscarded();
    if (status.ok() && reclaimed > 0) status = Reclaim();
    tidying.unlock();
    // So that a crash loses only the last seconds of chunks.
    if (status.ok() && idle) status = FromRocks(db_->Flush({}));
    if (absl::IsDataLoss(status)) on_damage();
    lock.lock();

    if (!status.ok() && reclaim_status_.ok() && !stopping_) {
      spdlog::warn("cannot tidy the stored KV: {}", Message(status));
    }
    reclaim_status_ = status;
    if (status.ok()) dead_bytes_ -= reclaimed;
    changed_.notify_all();
    if (!status.ok())
      changed_.wait_for(lock, milliseconds(500), [this] { return stopping_.load(); });
  }
}

}  // namespace memshift
