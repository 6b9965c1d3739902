#include "tests/services/memory_store/chunk_calls.h"

namespace memshift {
namespace {

struct WatchCall : ChunkCall {
  explicit WatchCall(const RunningStore& store, const std::string& cursor = "") : ChunkCall(store) {
    v1::WatchRequest request;
    request.set_cursor(cursor);
    stream = stub->Watch(&context, request);
  }
  ~WatchCall() { context.TryCancel(); }

  v1::WatchResponse Next() {
    v1::WatchResponse message;
    if (!stream->Read(&message)) throw std::runtime_error("the watch ended");
    return message;
  }

  std::string NextEvent() {
    v1::WatchResponse message = Next();
    while (message.has_heartbeat()) message = Next();
    const v1::NoteEvent& event = message.event();
    return fmt::format("{} {}/{}/{}{}", v1::NoteEvent::Kind_Name(event.kind()), event.tenant(),
                       event.owner().user(), event.id(), event.encode() ? " encode" : "");
  }

  std::unique_ptr<grpc::ClientReader<v1::WatchResponse>> stream;
};

TEST(WatchTest, ReportsChangesOfTextOnly) {
  RunningStore store;
  WatchCall watch(store);
  EXPECT_EQ(watch.Next().heartbeat().lease().seconds(), 10);
  v1::Memory note = MakeNote("ana", "a", "tea");
  Must(store.client().Put(note));
  note.set_metadata("{}");
  Must(store.client().Put(note));
  note.set_text("coffee");
  Must(store.client().Put(note, /*skip_encoding=*/true));
  Must(store.client().Delete(note.owner(), "a"));
  EXPECT_EQ(watch.NextEvent(), "KIND_CREATED default/ana/a encode");
  EXPECT_EQ(watch.NextEvent(), "KIND_EDITED default/ana/a");
  EXPECT_EQ(watch.NextEvent(), "KIND_DELETED default/ana/a");
}

TEST(WatchTest, KeepsBeatingAndAsksForNoEncodingWithoutRoom) {
  // With shared records, a store stops serving KV if it is held up for half of its lease.
  RunningStore store({.kv_disk_budget = 10'000, .watch_lease = absl::Seconds(8)});
  Must(WriteChunk(store, Header(1, 1), {std::string(9000, 'x')}));
  WatchCall watch(store);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(watch.Next().heartbeat().lease().seconds(), 8);
  Must(store.client().Put(MakeNote("ana", "a", "tea")));
  EXPECT_EQ(watch.NextEvent(), "KIND_CREATED default/ana/a");
}

TEST(WatchTest, ResumesFromACursorOrSaysThatItCannot) {
  RunningStore store({.watch_log_events = 2});
  const std::string start = WatchCall(store).Next().cursor();
  for (const char* id : {"a", "b"}) Must(store.client().Put(MakeNote("ana", id, "tea")));
  std::string end;
  {
    WatchCall resumed(store, start);
    EXPECT_EQ(resumed.Next().event().id(), "a");
    EXPECT_EQ(resumed.Next().event().id(), "b");
    const v1::WatchResponse heartbeat = resumed.Next();
    EXPECT_TRUE(heartbeat.has_heartbeat());
    end = heartbeat.cursor();
  }
  Must(store.client().Put(MakeNote("ana", "c", "tea")));
  EXPECT_EQ(WatchCall(store, end).Next().event().id(), "c");
  EXPECT_TRUE(WatchCall(store, start).Next().has_reset());
  EXPECT_TRUE(WatchCall(store, "junk").Next().has_reset());

  store.Restart();
  WatchCall after_restart(store, start);
  EXPECT_TRUE(after_restart.Next().has_reset());
  EXPECT_TRUE(after_restart.Next().has_heartbeat());
}

TEST(WatchTest, EndsWhenCancelledOrWhenTheStoreStops) {
  RunningStore store({.watch_lease = absl::Hours(1)});
  WatchCall(store).Next();
  EXPECT_TRUE(Eventually([&] { return store.Metric("open_calls") == 0; }));

  WatchCall open(store);
  open.Next();
  store.server().EndWatches();
  EXPECT_THAT(FromGrpc(open.stream->Finish()), FailsWith(Unavailable, "stopping"));
  EXPECT_THAT(FromGrpc(WatchCall(store).stream->Finish()), FailsWith(Unavailable, "stopping"));
}

}  // namespace
}  // namespace memshift
