#include <fstream>

#include "base/file.h"
#include "tests/services/memory_store/chunk_calls.h"

namespace memshift {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kMiB = 1 << 20;

int64_t FolderBytes(const std::string& path) {
  int64_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator(path)) {
    std::error_code deleted_meanwhile;
    const auto size = entry.file_size(deleted_meanwhile);
    if (!deleted_meanwhile) bytes += size;
  }
  return bytes;
}

// Returns whether a blob file held `data`.
bool FlipStoredByte(const RunningStore& store, const std::string& data) {
  for (const auto& entry : std::filesystem::directory_iterator(store.options.data + "/chunks")) {
    std::string bytes = Must(ReadFile(entry));
    const size_t at = bytes.find(data);
    if (at == std::string::npos) continue;
    bytes[at + 100] ^= 1;
    std::ofstream(entry.path(), std::ios::binary) << bytes;
    return entry.path().extension() == ".blob";
  }
  return false;
}

TEST(ChunkServiceTest, StreamsPartByPartAcrossChunksAfterARestart) {
  RunningStore store;
  Must(WriteChunk(store, Header(1, 3), {"old", "old", "old"}));
  Must(WriteChunk(store, Header(1, 2), {"a", "b"}));
  Must(WriteChunk(store, Header(2, 3), {"c", "", "e"}));
  store.Restart();
  EXPECT_THAT(Must(ReadChunks(store, {1, 9, 2})),
              ElementsAre("0.0=a", "1.0=CHUNK_FAULT_MISSING", "2.0=c", "0.1=b", "2.1=", "2.2=e"));
}

TEST(ChunkServiceTest, TheAnonymousUserHasChunksOfItsOwn) {
  RunningStore store;
  v1::ChunkHeader header = Header(1, 1);
  header.mutable_name()->clear_owner();
  Must(WriteChunk(store, header, {"a"}));
  EXPECT_EQ(store.Metric("chunks"), 1);
  EXPECT_FALSE(HasChunk(store, 1));
}

TEST(ChunkServiceTest, ABadWriteLeavesTheStoredChunksAlone) {
  RunningStore store({.kv_disk_budget = kMiB});
  Must(WriteChunk(store, Header(1, 1), {"kept"}));
  EXPECT_THAT(WriteChunk(store, Header(1, 2), {"a"}), FailsWith(InvalidArgument, "1 of 2"));
  EXPECT_THAT(WriteChunk(store, Header(1, 1), {"a", "b"}), FailsWith(InvalidArgument, "more"));
  EXPECT_THAT(WriteChunk(store, Header(1, 0), {}), FailsWith(InvalidArgument, "1 to 1024"));
  EXPECT_THAT(WriteChunk(store, Header(1, 1025), {}), FailsWith(InvalidArgument, "1 to 1024"));
  EXPECT_THAT(WriteChunk(store, {}, {}), FailsWith(InvalidArgument, "digest"));
  EXPECT_THAT(WriteChunk(store, Header(1, 1, "none"), {"a"}), FailsWith(NotFound, "'none'"));
  EXPECT_THAT(WriteChunk(store, Header(1, 1), {std::string(kMaxPartBytes + 1, 'x')}),
              FailsWith(InvalidArgument, "limit"));
  EXPECT_THAT(WriteChunk(store, Header(2, 3), Parts(3, std::string(kMiB / 2, 'x'))),
              FailsWith(ResourceExhausted, "budget"));
  WriteCall call(store, Header(1, 1));
  v1::ChunkPart wrong = Part("a");
  wrong.set_data("b");
  call.Send(wrong);
  EXPECT_THAT(call.Finish(), FailsWith(DataLoss, "checksum"));
  EXPECT_THAT(ReadChunks(store, std::vector<int>(kMaxChunksPerRead + 1)),
              FailsWith(InvalidArgument, "4097"));
  EXPECT_THAT(Must(ReadChunks(store, {1})), ElementsAre("0.0=kept"));
}

TEST(ChunkServiceTest, AnEditOrADeleteOfAnyLinkedNoteDropsTheChunk) {
  RunningStore store;
  for (const char* id : {"a", "b", "c"}) Must(store.client().Put(MakeNote("ana", id, "tea")));
  Must(WriteChunk(store, Header(1, 1, "a"), {"kv"}));
  Must(WriteChunk(store, Header(1, 1, "b"), {"kv"}));
  Must(WriteChunk(store, Header(2, 1, "c"), {"kv"}));
  store.Restart();

  v1::Memory tagged = MakeNote("ana", "a", "tea");
  tagged.set_metadata(R"({"tag":1})");
  Must(store.client().Put(tagged));
  EXPECT_TRUE(HasChunk(store, 1));
  Must(store.client().Put(MakeNote("ana", "a", "coffee")));
  EXPECT_FALSE(HasChunk(store, 1));
  EXPECT_TRUE(HasChunk(store, 2));
  Must(store.client().Delete(UserOwner("ana"), "c"));
  EXPECT_FALSE(HasChunk(store, 2));
}

TEST(ChunkServiceTest, AWriteFailsIfItsNoteChangesBeforeOrDuringIt) {
  RunningStore store;
  v1::ChunkHeader header = Header(1, 1, "a");
  header.mutable_note()->set_etag(
      Must(store.client().Put(MakeNote("ana", "a", "tea"))).memory().etag());
  WriteCall call(store, header);
  call.Send(Part("kv"));
  Must(store.client().Put(MakeNote("ana", "a", "coffee")));
  EXPECT_THAT(call.Finish(), FailsWith(Aborted, "changed"));
  EXPECT_THAT(WriteChunk(store, header, {"kv"}), FailsWith(Aborted, "changed"));
  EXPECT_FALSE(HasChunk(store, 1));
}

TEST(ChunkServiceTest, APausedStreamGetsTheWholeOldVersion) {
  RunningStore store({.kv_disk_budget = 40 * kMiB});
  const Parts old(32, RandomBytes(kMiB, 1));
  Must(WriteChunk(store, Header(1, old.size()), old));
  ChunkCall call(store);
  const auto stream = call.stub->ReadChunks(&call.context, ReadRequest({1}));
  v1::ReadChunksResponse message;
  ASSERT_TRUE(stream->Read(&message));

  const Parts fresh(32, RandomBytes(kMiB, 2));
  for (const int number : {1, 2, 3}) Must(WriteChunk(store, Header(number, fresh.size()), fresh));
  ASSERT_FALSE(HasChunk(store, 1));
  Parts read = {message.part().data()};
  while (stream->Read(&message)) read.push_back(message.part().data());
  Must(FromGrpc(stream->Finish()));
  EXPECT_TRUE(read == old);
}

TEST(ChunkServiceTest, CancelledStreamsLetGoOfTheirChunks) {
  RunningStore store;
  Must(store.client().Put(MakeNote("ana", "a", "tea")));
  Must(WriteChunk(store, Header(1, 256, "a"), Parts(256, RandomBytes(16 << 10, 1))));
  for (int i = 0; i < 500; ++i) {
    ChunkCall read(store);
    const auto stream = read.stub->ReadChunks(&read.context, ReadRequest({1}));
    v1::ReadChunksResponse message;
    ASSERT_TRUE(stream->Read(&message));
    read.context.TryCancel();
    WriteCall write(store, Header(2, 2));
    write.Send(Part("half"));
    write.context.TryCancel();
    ASSERT_FALSE(write.Finish().ok());
  }
  Must(store.client().Delete(UserOwner("ana"), "a"));
  EXPECT_TRUE(Eventually(
      [&] { return store.Metric("open_calls") == 0 && store.Metric("pinned_chunks") == 0; }));
  EXPECT_EQ(store.Metric("chunk_bytes"), 0);
}

TEST(ChunkServiceTest, AStalledWriteEndsAtItsDeadline) {
  RunningStore store;
  ChunkCall call(store);
  call.context.set_deadline(std::chrono::system_clock::now() + std::chrono::milliseconds(100));
  v1::WriteChunkResponse response;
  const auto stream = call.stub->WriteChunk(&call.context, &response);
  v1::WriteChunkRequest request;
  *request.mutable_header() = Header(1, 1);
  stream->Write(request);
  EXPECT_FALSE(stream->Finish().ok());
  EXPECT_TRUE(Eventually(
      [&] { return store.Metric("open_calls") == 0 && store.Metric("pinned_chunks") == 0; }));
  EXPECT_FALSE(HasChunk(store, 1));
}

TEST(ChunkServiceTest, AFlippedByteIsReportedCountedAndDropped) {
  RunningStore store;
  const std::string data = RandomBytes(8192, 1);
  Must(WriteChunk(store, Header(1, 3), {"a", data, "c"}));
  Must(WriteChunk(store, Header(2, 2), {"d", "e"}));
  store.Stop();
  ASSERT_TRUE(FlipStoredByte(store, data));
  store.Restart();
  EXPECT_THAT(Must(ReadChunks(store, {1, 2})),
              ElementsAre("0.0=a", "1.0=d", "0.1=CHUNK_FAULT_DAMAGED", "1.1=e"));
  EXPECT_EQ(store.Metric("damaged_chunks_total"), 1);
  EXPECT_FALSE(HasChunk(store, 1));
}

TEST(ChunkServiceTest, AWreckedChunkDatabaseStartsAfreshAndKeepsTheNotes) {
  RunningStore store;
  Must(store.client().Put(MakeNote("ana", "a", "tea")));
  Must(WriteChunk(store, Header(1, 1), {"kv"}));
  store.Stop();
  std::ofstream(store.options.data + "/chunks/CURRENT") << "junk";
  store.Restart();
  EXPECT_FALSE(HasChunk(store, 1));
  EXPECT_EQ(Must(store.client().Get(UserOwner("ana"), "a")).text(), "tea");
}

TEST(ChunkServiceTest, TheFolderStaysWithinItsSlackWhileUsedChunksAndNotesStay) {
  constexpr int64_t kBudget = 64 * kMiB;
  RunningStore store({.kv_disk_budget = kBudget});
  Must(store.client().Put(MakeNote("ana", "a", "tea")));
  const Parts parts(2, RandomBytes(kMiB / 4, 1));
  // Every fourth chunk of the first fill stays in use, so no early blob file dies by itself.
  std::vector<int> used;
  int64_t most = 0;
  for (int number = 0; number < 5 * 160; ++number) {
    if (number % 160 == 159) store.Restart();
    Must(WriteChunk(store, Header(number, 2), parts));
    if (number < 160 && number % 4 == 0) used.push_back(number);
    if (number % 40 == 0 || number % 160 == 159) {
      // The order of use is not stored, so a restart may cost a used chunk; a corrector rewrites
      // it.
      for (const int kept : used) {
        if (HasChunk(store, kept)) continue;
        ASSERT_EQ(number % 160, 159);
        Must(WriteChunk(store, Header(kept, 2), parts));
      }
    }
    ASSERT_LE(store.Metric("chunk_bytes"), kBudget);
    most = std::max(most, FolderBytes(store.options.data + "/chunks"));
  }
  EXPECT_GT(most, kBudget);
  EXPECT_LE(most, kBudget + kBudget * 3 / 4);
  EXPECT_FALSE(HasChunk(store, 1));
  EXPECT_EQ(Must(store.client().Get(UserOwner("ana"), "a")).text(), "tea");

  store.options.kv_disk_budget = 0;
  store.Restart();
  EXPECT_TRUE(Eventually([&] { return FolderBytes(store.options.data + "/chunks") < 8 * kMiB; }));
}

TEST(ChunkServiceTest, DamageThatACompactionMeetsDoesNotStopWrites) {
  RunningStore store({.kv_disk_budget = 32 * kMiB});
  const std::string data = RandomBytes(8192, 1);
  Must(WriteChunk(store, Header(0, 2), {"a", data}));
  Must(store.client().Put(MakeNote("ana", "a", "tea")));
  // Most of each blob file will die, and the rest must move.
  const Parts large = {RandomBytes(kMiB, 2)};
  for (int number = 1; number <= 24; ++number) {
    Must(WriteChunk(store, Header(number, 1, "a"), large));
    Must(WriteChunk(store, Header(100 + number, 1), {RandomBytes(8192, 3)}));
  }
  store.Stop();
  ASSERT_TRUE(FlipStoredByte(store, data));
  store.Restart();
  Must(store.client().Delete(UserOwner("ana"), "a"));
  EXPECT_TRUE(Eventually([&] { return FolderBytes(store.options.data + "/chunks") < 8 * kMiB; }));
  EXPECT_TRUE(Eventually([&] { return WriteChunk(store, Header(1, 1), large).ok(); }));
  EXPECT_FALSE(HasChunk(store, 0));
}

}  // namespace
}  // namespace memshift
