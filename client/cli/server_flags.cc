#include "client/cli/server_flags.h"

namespace memshift {

void AddGrpcFlag(Command command, GrpcHostOptions& options) {
  command.Add("--grpc", options.address, "HOST:PORT to serve gRPC on; port 0 picks a free one");
}

void AddHttpFlag(Command command, HttpHostOptions& options) {
  command.Add("--http", options.address, "HOST:PORT to serve HTTP on; port 0 picks a free one");
}

void AddStoreFlags(Command command, StoreOptions& options) {
  command.Add("--data", options.data, "The data folder, created if it is missing");
  command.Add("--compression", options.compression, "How notes are compressed on disk")
      .OneOf({"lz4", "none"});
  command.AddBytes("--kv-disk-budget", options.kv_disk_budget,
                   "How much KV to keep on disk; the least recently used goes first");
}

}  // namespace memshift
