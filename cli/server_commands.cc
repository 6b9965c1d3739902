#include "base/status.h"
#include "cli/commands.h"
#include "cli/server_flags.h"
#include "services/common/process.h"

namespace memshift {
namespace {

absl::Status Serve(const NodeOptions& options) {
  ASSIGN_OR_RETURN(const auto node, Node::Start(options));
  AnnounceReady(node->grpc_address(), node->http_address());
  WaitForStopSignal();
  return absl::OkStatus();
}

void AddServer(Command command, const NodeOptions& defaults) {
  auto& options = command.State<NodeOptions>() = defaults;
  const Roles& roles = options.roles;
  if (roles.store) {
    command.Add("--data", options.store.data, "The data folder, created if it is missing");
    command.Add("--records", options.store.records,
                "Keep the notes in this postgres:// database, which stores can share");
    command
        .Add("--record-connections", options.store.record_connections,
             "The most connections to it, beside three for maintenance")
        .Range(1, 1024);
  } else if (roles.corrector) {
    command.Add("--store", options.store_address,
                "HOST:PORT of each store's gRPC, split by commas; a name may stand for many");
  } else {
    command.Add("--corrector", options.corrector_address,
                "HOST:PORT of each corrector's gRPC, split by commas; a name may stand for many");
  }
  if (roles.store || roles.corrector) {
    command.Add("--grpc", options.grpc.address,
                "HOST:PORT to serve gRPC on; port 0 picks a free one");
  }
  command.Add("--http", options.http.address,
              "HOST:PORT to serve HTTP on; port 0 picks a free one");
  command.Add("--keys", options.keys, "The file of API keys, which is read again when it changes");
  command.Add("--allow-no-keys", options.allow_no_keys, "Listen beyond loopback without --keys");
  command.Add(
      "--otlp-endpoint", options.otlp_endpoint,
      "Send traces to this OpenTelemetry collector's HTTP port, as in http://localhost:4318");
  AddCredentialFlags(command, options.credentials);
  AddRoleFlags(command, options);
  if (roles.worker) AddEngineFlags(command, options.worker.engine);
  if (roles.corrector || roles.worker) {
    command.Add("--drain-timeout", options.drain_timeout, "Seconds that requests get after SIGTERM")
        .Range(0, 86400);
  }
  command.OnRun([&options] { return Serve(options); });
}

}  // namespace

void AddServerCommands(Command program) {
  AddServer(program.Subcommand("serve", "Run the store, the corrector and a worker together"), {});
  AddServer(program.Subcommand("inference", "Run a corrector and a worker together, with no store"),
            {.roles = {.store = false}, .grpc = {kDefaultCorrectorAddress}});
  AddServer(program.Subcommand("store", "Run the memory store: notes and their KV"),
            {.roles = {.corrector = false, .worker = false}, .http = {kDefaultStoreHttpAddress}});
  AddServer(program.Subcommand("corrector", "Run the corrector: it repairs KV and streams it"),
            {.roles = {.store = false, .worker = false},
             .grpc = {kDefaultCorrectorAddress},
             .http = {kDefaultCorrectorHttpAddress}});
  AddServer(program.Subcommand("worker", "Run a worker: it decodes, and serves OpenAI's chat API"),
            {.roles = {.store = false, .corrector = false}});
}

}  // namespace memshift
