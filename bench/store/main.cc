// Times synced puts through a store against what its two parts allow: bare RocksDB writing the same
// batches, and an empty call.
#include <prometheus/registry.h>

#include <random>
#include <thread>

#include "absl/time/clock.h"
#include "base/status.h"
#include "base/temp_folder.h"
#include "client/cpp/memory_client.h"
#include "memshift/v1/memory.grpc.pb.h"
#include "services/common/gate.h"
#include "services/common/grpc_host.h"
#include "services/memory_store/records/embedded/row_batch.h"
#include "services/memory_store/store_server.h"

namespace memshift {
namespace {

constexpr int kClients = 32;
constexpr int kPuts = 16000;  // in a round
constexpr int kRounds = 3;

class EmptyService final : public v1::MemoryService::Service {
  grpc::Status GetUsage(grpc::ServerContext*, const v1::GetUsageRequest*,
                        v1::GetUsageResponse*) override {
    return grpc::Status::OK;
  }
};

// 1 KB of words, the common ones more often.
v1::Memory RandomNote(std::mt19937& random) {
  v1::Memory note;
  note.mutable_owner()->set_user(fmt::format("user{}", random() % 100));
  note.set_id(std::to_string(random()));
  for (std::string& text = *note.mutable_text(); text.size() < 1000; text += ' ') {
    for (int word = std::exp(std::uniform_real_distribution(3.0, 11.0)(random)); word > 0;
         word /= 13) {
      text += "etaoinshrdlcu"[word % 13];
    }
  }
  return note;
}

double CallsPerSecond(const std::function<absl::Status(int)>& call) {
  std::atomic<int> next = 0;
  const absl::Time start = absl::Now();
  std::vector<std::jthread> clients(kClients);
  for (std::jthread& client : clients) {
    client = std::jthread([&] {
      for (int index = next++; index < kPuts; index = next++) MEMSHIFT_CHECK(call(index).ok());
    });
  }
  clients.clear();
  return kPuts / absl::ToDoubleSeconds(absl::Now() - start);
}

// Each side has a new database, and closes it before the next is timed.
absl::StatusOr<double> BareRate(const std::vector<v1::Memory>& notes) {
  ASSIGN_OR_RETURN(const auto folder, TempFolder::Create());
  ASSIGN_OR_RETURN(const auto db,
                   OpenDatabase(folder->path(), NoteDatabaseOptions(/*compress=*/true)));
  std::vector<rocksdb::WriteBatch> batches;
  for (const v1::Memory& note : notes) {
    ASSIGN_OR_RETURN(batches.emplace_back(),
                     RowsOf({.notes = {{"default", std::nullopt, note}}}, RowReader(db)));
  }
  rocksdb::WriteOptions synced;
  synced.sync = true;
  return CallsPerSecond([&](int index) { return FromRocks(db->Write(synced, &batches[index])); });
}

absl::StatusOr<double> EmptyRate() {
  EmptyService service;
  ASSIGN_OR_RETURN(const auto host, GrpcHost::Start({.address = "127.0.0.1:0"}, {&service}));
  const MemoryClient client(host->address());
  return CallsPerSecond([&](int) { return client.Usage({}).status(); });
}

absl::StatusOr<double> PutRate(const std::vector<v1::Memory>& notes) {
  ASSIGN_OR_RETURN(const auto folder, TempFolder::Create());
  Gate gate;
  prometheus::Registry metrics;
  ASSIGN_OR_RETURN(const auto store, StoreServer::Open({.data = folder->path()}, gate, metrics));
  ASSIGN_OR_RETURN(const auto host, GrpcHost::Start({.address = "127.0.0.1:0"}, store->services()));
  const MemoryClient client(host->address());
  return CallsPerSecond([&](int index) { return client.Put(notes[index]).status(); });
}

absl::Status Run() {
  std::mt19937 random(1);
  std::vector<v1::Memory> notes(kPuts);
  for (v1::Memory& note : notes) note = RandomNote(random);
  for (int round = 0; round < kRounds; ++round) {
    ASSIGN_OR_RETURN(const double bare, BareRate(notes));
    ASSIGN_OR_RETURN(const double empty, EmptyRate());
    ASSIGN_OR_RETURN(const double puts, PutRate(notes));
    fmt::print(
        "RocksDB {:.0f}/s, empty call {:.0f}/s, puts {:.0f}/s: {:.0f}% of the two in a row\n", bare,
        empty, puts, 100 * puts * (1 / bare + 1 / empty));
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace memshift

int main() {
  const absl::Status status = memshift::Run();
  if (!status.ok()) fmt::print(stderr, "{}\n", memshift::Message(status));
  return status.ok() ? 0 : 1;
}
