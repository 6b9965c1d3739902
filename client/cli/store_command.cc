#include <prometheus/registry.h>

#include "base/status.h"
#include "client/cli/commands.h"
#include "client/cli/server_flags.h"
#include "services/common/process.h"
#include "services/memory_store/store_server.h"

namespace memshift {
namespace {

struct StoreFlags {
  StoreOptions store;
  GrpcHostOptions grpc;
  HttpHostOptions http;
};

absl::Status RunStore(const StoreFlags& flags) {
  prometheus::Registry metrics;
  ASSIGN_OR_RETURN(const auto store, StoreServer::Open(flags.store, metrics));
  HttpHost http(flags.http, metrics, [] { return absl::OkStatus(); });
  ASSIGN_OR_RETURN(const auto grpc, GrpcHost::Start(flags.grpc, store->services()));
  RETURN_IF_ERROR(http.Start());
  AnnounceReady(grpc->address(), http.address());

  WaitForStopSignal();
  http.Stop();
  store->EndWatches();
  grpc->Stop();
  return absl::OkStatus();
}

}  // namespace

void AddStoreCommand(Command program) {
  Command command = program.Subcommand("store", "Run the memory store: notes and their KV");
  auto& flags = command.State<StoreFlags>();
  AddStoreFlags(command, flags.store);
  AddGrpcFlag(command, flags.grpc);
  AddHttpFlag(command, flags.http);
  command.OnRun([&flags] { return RunStore(flags); });
}

}  // namespace memshift
