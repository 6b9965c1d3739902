// The stores without gRPC: tenants, and what they leave on a disk that fills or loses power.
#include <rocksdb/db.h>
#include <rocksdb/file_system.h>

#include <atomic>

#include "services/memory_store/chunks/chunk_store.h"
#include "services/memory_store/records/embedded/embedded_records.h"
#include "tests/services/memory_store/chunk_calls.h"

namespace memshift {
namespace {

using rocksdb::IODebugContext;
using rocksdb::IOOptions;
using rocksdb::IOStatus;

// The real disk, which a test can fill, and which counts the log's bytes that are not synced.
class WatchedDisk : public rocksdb::FileSystemWrapper {
 public:
  WatchedDisk() : FileSystemWrapper(rocksdb::FileSystem::Default()) {}
  const char* Name() const override { return "WatchedDisk"; }

  IOStatus NewWritableFile(const std::string& path, const rocksdb::FileOptions& options,
                           std::unique_ptr<rocksdb::FSWritableFile>* file,
                           IODebugContext* debug) override {
    IOStatus status = target()->NewWritableFile(path, options, file, debug);
    if (status.ok()) *file = std::make_unique<File>(std::move(*file), *this, path);
    return status;
  }

  IOStatus GetFreeSpace(const std::string& path, const IOOptions& options, uint64_t* bytes,
                        IODebugContext* debug) override {
    IOStatus status = target()->GetFreeSpace(path, options, bytes, debug);
    if (full) *bytes = 0;
    return status;
  }

  std::atomic<bool> full = false;
  std::atomic<int64_t> logged = 0;
  std::atomic<int64_t> unsynced = 0;

 private:
  class File : public rocksdb::FSWritableFileOwnerWrapper {
   public:
    File(std::unique_ptr<FSWritableFile> file, WatchedDisk& disk, const std::string& path)
        : FSWritableFileOwnerWrapper(std::move(file)), disk_(disk), log_(path.ends_with(".log")) {}

    using FSWritableFileOwnerWrapper::Append;
    IOStatus Append(const rocksdb::Slice& data, const IOOptions& options,
                    IODebugContext* debug) override {
      if (disk_.full) return IOStatus::NoSpace("full");
      if (log_) disk_.logged += data.size();
      if (log_) disk_.unsynced += data.size();
      return target()->Append(data, options, debug);
    }

    IOStatus Sync(const IOOptions& options, IODebugContext* debug) override {
      if (log_) disk_.unsynced = 0;
      return target()->Sync(options, debug);
    }

   private:
    WatchedDisk& disk_;
    bool log_;
  };
};

class DiskTest : public ::testing::Test {
 protected:
  DiskTest() {
    OpenNotes();
    chunks_ = OpenChunks("chunks");
  }

  void OpenNotes() {
    records_.reset();
    records_ = Must(OpenEmbeddedRecords({.path = folder_.path() / "notes", .env = env_.get()}));
    notes_ = std::make_unique<NoteStore>(*records_);
  }

  std::unique_ptr<ChunkStore> OpenChunks(const std::string& name) {
    return Must(ChunkStore::Open(
        {.path = folder_.path() / name, .budget = 32 << 20, .env = env_.get()}, notes_.get()));
  }

  absl::Status Put(const std::string& id, const std::string& text, const char* tenant = "t") {
    ASSIGN_OR_RETURN(const auto results,
                     notes_->Put(tenant, {MakeNote("ana", id, text)}, false, absl::OkStatus));
    return results[0].status();
  }

  absl::Status Write(const v1::ChunkHeader& header, const std::string& data) {
    ASSIGN_OR_RETURN(ChunkStore::Draft draft, chunks_->Begin("t", header));
    RETURN_IF_ERROR(chunks_->Append(draft, Part(data), absl::OkStatus));
    return chunks_->Commit(std::move(draft));
  }

  bool Has(int number, const char* tenant = "t") {
    const ChunkStore::Handle chunk = Must(chunks_->Find(tenant, ReadRequest({number})))[0];
    v1::ChunkPart part;
    return chunk && chunks_->ReadPart(chunk, 0, part);
  }

  const v1::Owner ana_ = UserOwner("ana");
  TestFolder folder_;
  std::shared_ptr<WatchedDisk> disk_ = std::make_shared<WatchedDisk>();
  std::unique_ptr<rocksdb::Env> env_ = rocksdb::NewCompositeEnv(disk_);
  std::unique_ptr<Records> records_;
  std::unique_ptr<NoteStore> notes_;
  std::unique_ptr<ChunkStore> chunks_;
};

TEST_F(DiskTest, ATenantCannotFindHitOrDeleteAnothersNote) {
  Must(Put("a", "tea"));
  Must(Write(Header(1, 1, "a"), "kv"));
  v1::SearchMemoriesRequest search;
  *search.mutable_owner() = ana_;
  search.set_query("tea");
  EXPECT_EQ(Must(notes_->Search("other", search, absl::OkStatus)).hits_size(), 0);
  EXPECT_THAT(notes_->Get("other", ana_, "a"), FailsWith(NotFound, ""));
  Must(Put("a", "tea", "other"));
  EXPECT_FALSE(Has(1, "other"));
  Must(notes_->Delete("other", ana_, "a", absl::OkStatus));
  EXPECT_EQ(Must(notes_->Search("t", search, absl::OkStatus)).hits_size(), 1);
  EXPECT_TRUE(Has(1));
}

TEST_F(DiskTest, APutOrADeleteIsSyncedBeforeItReturns) {
  Must(Put("a", "tea"));
  EXPECT_GT(disk_->logged.exchange(0), 0);
  EXPECT_EQ(disk_->unsynced, 0);
  Must(notes_->Delete("t", ana_, "a", absl::OkStatus));
  EXPECT_GT(disk_->logged, 0);
  EXPECT_EQ(disk_->unsynced, 0);
}

TEST_F(DiskTest, AnInterruptedPutWritesNothing) {
  EXPECT_THAT(notes_->Put("t", {MakeNote("ana", "a", "tea")}, false, [] { return Cancelled(""); }),
              FailsWith(Cancelled, ""));
  EXPECT_THAT(notes_->Get("t", ana_, "a"), FailsWith(NotFound, ""));
}

TEST_F(DiskTest, KeysHoldNoWordsAndADeleteLeavesNoRows) {
  Must(Put("a", "marzipan"));
  const auto keys = [this] {
    const DbHandle db = Must(OpenDatabase(folder_.path() / "notes", {}, /*read_only=*/true));
    const std::unique_ptr<rocksdb::Iterator> row(db->NewIterator({}));
    std::string all;
    for (row->SeekToFirst(); row->Valid(); row->Next()) all += row->key().ToString();
    return all;
  };
  EXPECT_THAT(keys(), ::testing::HasSubstr("ana"));
  EXPECT_THAT(keys(), ::testing::Not(::testing::HasSubstr("marzipan")));
  Must(Put("a", "nougat"));
  Must(notes_->Delete("t", ana_, "a", absl::OkStatus));
  EXPECT_EQ(keys(), kTermsVersionKey);
}

TEST_F(DiskTest, AFullDiskRefusesWritesServesReadsAndRecoversByItself) {
  const std::string data = RandomBytes(1 << 20, 1);
  Must(Put("a", "tea"));
  Must(Write(Header(0, 1), data));
  disk_->full = true;
  EXPECT_THAT(Put("b", "coffee"), FailsWith(ResourceExhausted, "disk is full"));
  EXPECT_THAT(Put("b", "coffee"), FailsWith(ResourceExhausted, "disk is full"));
  // A chunk is acknowledged from memory, so the first few pass.
  absl::Status status;
  for (int i = 1; i < 20 && status.ok(); ++i) status = Write(Header(i, 1), data);
  EXPECT_THAT(status, FailsWith(ResourceExhausted, "disk is full"));
  EXPECT_EQ(Must(notes_->Get("t", ana_, "a")).text(), "tea");
  EXPECT_TRUE(Has(0));

  disk_->full = false;
  EXPECT_TRUE(Eventually([&] { return Put("b", "coffee").ok(); }));
  EXPECT_TRUE(Eventually([&] { return Write(Header(50, 1), data).ok(); }));
  chunks_.reset();
  OpenNotes();
  EXPECT_EQ(Must(notes_->Get("t", ana_, "a")).text(), "tea");
  EXPECT_EQ(Must(notes_->Get("t", ana_, "b")).text(), "coffee");
}

TEST_F(DiskTest, AStartDropsChunksWhoseDeletionACrashLost) {
  for (const char* id : {"edited", "deleted", "kept"}) Must(Put(id, "tea"));
  Must(Write(Header(1, 1, "edited"), "kv"));
  Must(Write(Header(2, 1, "deleted"), "kv"));
  Must(Write(Header(3, 1, "kept"), "kv"));
  chunks_.reset();
  Must(Put("edited", "coffee"));
  Must(notes_->Delete("t", ana_, "deleted", absl::OkStatus));
  chunks_ = OpenChunks("chunks");
  EXPECT_FALSE(Has(1));
  EXPECT_FALSE(Has(2));
  EXPECT_TRUE(Has(3));
}

TEST_F(DiskTest, AWorkingSetThatFitsAlwaysHitsAndAddsNoBytes) {
  const std::string data = RandomBytes((32 << 20) / 60, 1);
  for (int number = 0; number < 50; ++number) Must(Write(Header(number, 1), data));
  const int64_t bytes = chunks_->usage().bytes;
  std::mt19937 random(1);
  for (int i = 0; i < 1000; ++i) {
    ASSERT_TRUE(Has(random() % 50));
    if (i % 10 == 0) Must(Write(Header(random() % 50, 1), data));
  }
  EXPECT_EQ(chunks_->usage().bytes, bytes);
  EXPECT_EQ(chunks_->usage().evicted, 0);
}

TEST_F(DiskTest, AReceiptLastsADayAndAnExpiredNoteIsGoneBeforeItsSweep) {
  v1::Memory note = MakeNote("ana", "a", "tea");
  const auto put = [&] {
    return Must(Must(notes_->Put("t", {note}, false, absl::OkStatus, {"once"})).front()).outcome();
  };
  EXPECT_EQ(put(), v1::PUT_OUTCOME_CREATED);
  Must(notes_->DeleteExpired(absl::Now() + absl::Hours(23), absl::OkStatus));
  EXPECT_EQ(put(), v1::PUT_OUTCOME_CREATED);
  Must(notes_->DeleteExpired(absl::Now() + absl::Hours(25), absl::OkStatus));
  EXPECT_EQ(put(), v1::PUT_OUTCOME_UNCHANGED);

  note.mutable_expire_time()->set_seconds(absl::ToUnixSeconds(absl::Now()) + 4);
  Must(Must(notes_->Put("t", {note}, false, absl::OkStatus)).front());
  EXPECT_TRUE(Eventually([&] { return absl::IsNotFound(notes_->Get("t", ana_, "a").status()); }));
  EXPECT_EQ(Must(notes_->Usage("t", ana_)).notes(), 1);
  note.clear_expire_time();
  EXPECT_EQ(Must(Must(notes_->Put("t", {note}, false, absl::OkStatus)).front()).outcome(),
            v1::PUT_OUTCOME_CREATED);
  Must(notes_->DeleteExpired(absl::Now() + absl::Hours(1), absl::OkStatus));
  EXPECT_EQ(Must(notes_->Usage("t", {})).notes(), 1);
}

}  // namespace
}  // namespace memshift
