#include "services/memory_store/chunks/chunk_files.h"

#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "proto/limits.h"
#include "services/memory_store/records/bytes.h"
#include "services/memory_store/records/keys.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<ChunkFiles>> ChunkFiles::Open(const Options& options,
                                                             std::vector<ChunkRecord>& found) {
  auto files = TryOpen(options, found);
  if (!absl::IsDataLoss(files.status())) return files;
  found.clear();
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

  std::unique_ptr<ChunkFiles> files(new ChunkFiles(step));
  // With no log, a failed write loses rows that say what is deleted. So the cache starts afresh, as
  // it does if it cannot be opened for any other reason.
  const auto open = [&files = *files, path = options.path, first = true](
                        const Database::Opening& opening) mutable -> absl::StatusOr<DbHandle> {
    if (opening.read_only) return Unavailable("there is no stored KV");
    if (std::exchange(first, false)) {
      auto db = OpenDatabase(path, opening.options);
      if (db.ok()) return db;
      spdlog::warn("dropping the stored KV, which will be rebuilt: {}", Message(db.status()));
    }
    files.on_damage_();
    std::error_code error;
    std::filesystem::remove_all(path, error);
    return OpenDatabase(path, opening.options);
  };
  ASSIGN_OR_RETURN(files->database_, Database::Open(options.path, rocks, open));
  const absl::StatusOr<DbHandle> db = files->database_->ForReading();
  if (!db.ok()) return files;  // A full disk is no reason not to start.
  RETURN_IF_ERROR(files->FindChunks(found));
  // This reads every key.
  if (absl::Status status = files->Compact(**db, 0); absl::IsDataLoss(status)) return status;
  return files;
}

ChunkFiles::~ChunkFiles() {
  StopReclaiming();
  on_damage_ = [] {};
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
      const MutexLock lock(mutex_);
      discarded_.push_back(std::move(chunk));
      return true;
    }
    RETURN_IF_ERROR(chunk.DecodeHead(head));
    found.push_back(std::move(chunk));
    return true;
  };
  RETURN_IF_ERROR(RowReader(*database_).Scan(kHeadPrefix, "", add));
  std::ranges::sort(found, {}, &ChunkRecord::generation);
  return absl::OkStatus();
}

void ChunkFiles::StartReclaiming(std::function<void()> on_damage) {
  on_damage_ = std::move(on_damage);
  reclaimer_ = std::thread([this] { ReclaimUntilStopped(); });
}

void ChunkFiles::StopReclaiming() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  if (reclaimer_.joinable()) reclaimer_.join();
}

absl::Status ChunkFiles::WritePart(const ChunkRecord& chunk, const v1::ChunkPart& part,
                                   const Interrupt& interrupt) {
  const auto has_room = [this]() REQUIRES(mutex_) { return dead_bytes_ < 2 * step_; };
  for (const MutexLock lock(mutex_); !mutex_.Await(has_room, kInterruptPeriod);) {
    RETURN_IF_ERROR(reclaim_status_);
    RETURN_IF_ERROR(interrupt());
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
  ASSIGN_OR_RETURN(const DbHandle db, database_->ForReading());
  rocksdb::PinnableSlice value;
  const rocksdb::Status status = db->Get(options, db->DefaultColumnFamily(),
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
  const MutexLock lock(mutex_);
  discarded_.push_back(
      {.name = chunk.name, .generation = chunk.generation, .part_count = chunk.part_count});
  dead_bytes_ += chunk.charge();
}

absl::Status ChunkFiles::Write(rocksdb::WriteBatch& batch) {
  rocksdb::WriteOptions options;
  options.disableWAL = true;
  return database_->Write(options, batch);
}

absl::Status ChunkFiles::Flush() {
  ASSIGN_OR_RETURN(const DbHandle db, database_->ForWriting());
  return FromRocks(db->Flush({}));
}

absl::Status ChunkFiles::DeleteDiscarded() {
  const MutexLock lock(mutex_);
  while (!discarded_.empty()) {
    ChunkRecord chunk = std::move(discarded_.back());
    discarded_.pop_back();
    rocksdb::WriteBatch batch;
    batch.Delete(HeadKey(chunk.name, chunk.generation));
    for (int part = 0; part < chunk.part_count; ++part) {
      batch.Delete(PartKey(chunk.name, chunk.generation, part));
    }
    absl::Status status = Unlocked(mutex_, [&] { return Write(batch); });
    if (!status.ok()) {
      discarded_.push_back(std::move(chunk));
      return status;
    }
  }
  return absl::OkStatus();
}

// Rewrites the keys, which are small, so that RocksDB learns which blobs are dead and deletes the
// files that hold no others. The live blobs of the oldest share of the files move to new ones.
absl::Status ChunkFiles::Compact(rocksdb::DB& db, double oldest_share) {
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
  options.blob_garbage_collection_age_cutoff = oldest_share;
  options.canceled = &stopping_;
  return FromRocks(db.CompactRange(options, nullptr, nullptr));
}

// Leaves at most one step of dead bytes. It moves about a step of live bytes at a time, because
// they are on disk twice until their old files go.
absl::Status ChunkFiles::Reclaim() {
  ASSIGN_OR_RETURN(const DbHandle db, database_->ForWriting());
  RETURN_IF_ERROR(Compact(*db, 0));
  constexpr int kRoundsToMoveAll = 10;  // The budget is 8 steps at most.
  for (int round = 0; round < kRoundsToMoveAll; ++round) {
    rocksdb::ColumnFamilyMetaData metadata;
    db->GetColumnFamilyMetaData(&metadata);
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
    RETURN_IF_ERROR(Compact(*db, std::min(1.0, (count + 0.5) / metadata.blob_files.size())));
  }
  return absl::OkStatus();
}

absl::Status ChunkFiles::Purge(const Interrupt& interrupt) {
  const MutexLock tidying(tidy_mutex_);
  RETURN_IF_ERROR(DeleteDiscarded());
  ASSIGN_OR_RETURN(const DbHandle db, database_->ForWriting());
  RETURN_IF_ERROR(Compact(*db, 0));
  // As in Reclaim, a step at a time from the oldest file, but up to the last that has dead bytes.
  for (uint64_t last = 0;;) {
    RETURN_IF_ERROR(interrupt());
    rocksdb::ColumnFamilyMetaData metadata;
    db->GetColumnFamilyMetaData(&metadata);
    const auto& files = metadata.blob_files;
    for (auto file = files.rbegin(); last == 0 && file != files.rend(); ++file) {
      if (file->garbage_blob_bytes > 0) last = file->blob_file_number;
    }
    size_t count = 0;
    for (int64_t moved = 0;
         count < files.size() && files[count].blob_file_number <= last && moved < step_; ++count) {
      moved += files[count].total_blob_bytes - files[count].garbage_blob_bytes;
    }
    if (count == 0) return ShedOldFiles(*db);
    RETURN_IF_ERROR(Compact(*db, std::min(1.0, (count + 0.5) / files.size())));
  }
}

absl::Status ChunkFiles::Settle() {
  StopReclaiming();
  RETURN_IF_ERROR(DeleteDiscarded());
  return Flush();
}

absl::Status ChunkFiles::Tidy(bool reclaims, bool flushes) {
  tidy_mutex_.Lock();
  absl::Status status = DeleteDiscarded();
  if (status.ok() && reclaims) status = Reclaim();
  tidy_mutex_.Unlock();
  if (status.ok() && flushes) status = Flush();  // so that a crash loses only the last seconds
  if (absl::IsDataLoss(status)) on_damage_();
  return status;
}

void ChunkFiles::ReclaimUntilStopped() {
  const auto has_work = [this]() REQUIRES(mutex_) {
    return stopping_ || !discarded_.empty() || dead_bytes_ >= step_;
  };
  for (const MutexLock lock(mutex_); !stopping_;) {
    const bool idle = !mutex_.Await(has_work, absl::Seconds(2));
    const int64_t reclaimed = dead_bytes_ >= step_ ? dead_bytes_ : 0;
    const absl::Status status = Unlocked(mutex_, [&] { return Tidy(reclaimed > 0, idle); });
    if (!status.ok() && reclaim_status_.ok() && !stopping_) {
      spdlog::warn("cannot tidy the stored KV: {}", Message(status));
    }
    reclaim_status_ = status;
    if (status.ok()) dead_bytes_ -= reclaimed;
    if (!status.ok()) mutex_.Await([this] { return stopping_.load(); }, absl::Milliseconds(500));
  }
}

}  // namespace memshift
