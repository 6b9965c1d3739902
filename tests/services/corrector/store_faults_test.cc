// A corrector's dealings with a store that refuses, and with work that is slow.
#include "absl/synchronization/notification.h"
#include "memshift/v1/chunk.grpc.pb.h"
#include "memshift/v1/memory.grpc.pb.h"
#include "services/common/store_watcher.h"
#include "services/corrector/prompt/note_detector.h"
#include "tests/support/running_store.h"

namespace memshift {
namespace {

constexpr char kPasted[] = "Ana moved to Porto in January, and lives above a bakery.";

class BusyAtFirst final : public v1::MemoryService::Service {
  grpc::Status ListMemories(grpc::ServerContext*, const v1::ListMemoriesRequest*,
                            v1::ListMemoriesResponse* page) override {
    if (std::exchange(is_busy_, false)) return {grpc::RESOURCE_EXHAUSTED, "overloaded"};
    *page->add_memories() = MakeNote("ana", "home", kPasted);
    return grpc::Status::OK;
  }

  bool is_busy_ = true;
};

TEST(NoteDetector, ReportsAnOverloadedStoreAndAsksAgain) {
  BusyAtFirst service;
  const auto host = Must(GrpcHost::Start({.address = "127.0.0.1:0"}, {&service}));
  NoteDetector detector(1 << 20);
  const auto find = [&] {
    return detector.Find(*RemoteStore(RpcClient(host->address()), absl::Minutes(1)), {"t"}, "ana",
                         {kPasted});
  };
  EXPECT_THAT(find(), FailsWith(ResourceExhausted, "overloaded"));
  EXPECT_EQ(Must(find()).front().size(), 1);
}

TEST(StoreWatcher, KeepsItsLeaseWhileAnErasureWaitsAndConfirmsOnlyAfter) {
  const RunningStore store({.watch_lease = absl::Seconds(2)});
  const auto peers = Must(Peers::Find(Endpoint(store.address()), {}));
  absl::Notification may_finish;
  const StoreWatcher watcher(*peers, {.on_event = [&](const v1::NoteEvent&) -> StoreWatcher::Rest {
    return [&] { may_finish.WaitForNotification(); };
  }});
  EXPECT_TRUE(watcher.HasLease(absl::Minutes(1)));
  EXPECT_EQ(Must(store.client().Erase(UserOwner("ana"))).lapsed_processes(), 1);
  absl::SleepFor(absl::Seconds(1));
  EXPECT_TRUE(watcher.HasLease(absl::Minutes(1)));
  may_finish.Notify();
  EXPECT_EQ(Must(store.client().Erase(UserOwner("ana"))).confirmed_processes(), 1);
}

class LateHeartbeat final : public v1::ChunkService::Service {
  grpc::Status Watch(grpc::ServerContext*, const v1::WatchRequest*,
                     grpc::ServerWriter<v1::WatchResponse>* stream) override {
    v1::WatchResponse message;
    message.mutable_heartbeat()->mutable_lease()->set_seconds(1);
    absl::SleepFor(absl::Milliseconds(1100));
    stream->Write(message);
    return grpc::Status::OK;
  }
};

TEST(StoreWatcher, AHeartbeatThatComesAfterItsLeaseGrantsNothing) {
  LateHeartbeat service;
  const auto host = Must(GrpcHost::Start({.address = "127.0.0.1:0"}, {&service}));
  const auto peers = Must(Peers::Find(Endpoint(host->address()), {}));
  std::atomic<int> heard = 0;
  const StoreWatcher watcher(*peers, {.on_cursor = [&](const std::string&) { ++heard; }});
  EXPECT_TRUE(Eventually([&] { return heard > 0; }));
  EXPECT_FALSE(watcher.HasLease());
}

}  // namespace
}  // namespace memshift
