#include "cli/commands.h"
#include "cli/server_flags.h"
#include "cli/show_report.h"
#include "eval/speed/load.h"
#include "eval/speed/long_session.h"
#include "eval/speed/speed.h"
#include "proto/limits.h"
#include "services/common/process.h"
#include "services/node/scratch_node.h"

namespace memshift {
namespace {

struct BenchFlags {
  NodeOptions node{.runtime = {.model = kExampleModel}};
  SpeedOptions speed;
  LongSessionOptions session;
  bool json = false;
};

absl::Status RunBench(const BenchFlags& flags) {
  ASSIGN_OR_RETURN(const ScratchNode scratch, ScratchNode::Start(flags.node));
  return ShowReport(MeasureSpeed(*scratch.node, flags.speed, CheckStopSignal), flags.json,
                    FormatSpeed);
}

void AddSessionBench(Command command) {
  auto& flags = command.State<BenchFlags>();
  LongSessionOptions& session = flags.session;
  command.Add("--tokens", session.tokens, "The length of the transcript")
      .Range(1, kMaxSessionTokens);
  command.Add("--kv-budget", session.budget, "The pruned session's live rows").Range(1, INT32_MAX);
  command.Add("--max-tokens", session.answer_tokens, "The length of an answer").Range(2, 4096);
  command.Add("--rounds", session.rounds, "How many turns are timed").Range(1, 1000);
  command.Add("--retention", session.retention, "The retention rule");
  AddRoleFlags(command, flags.node);
  command.Add("--json", flags.json, "Print the results as JSON");
  command.OnRun([&flags] {
    ASSIGN_OR_RETURN(ScratchNode scratch, ScratchNode::Start(flags.node));
    return ShowReport(MeasureLongSession(scratch, flags.session, CheckStopSignal), flags.json,
                      FormatLongSession);
  });
}

struct LoadFlags {
  std::vector<std::string> files;
  std::optional<std::string> server;
  Credentials credentials;
  bool json = false;
};

absl::Status RunLoad(const LoadFlags& flags) {
  RETURN_IF_ERROR(flags.credentials.Check());
  std::vector<LoadPlan> plans;
  for (const std::string& file : flags.files) {
    ASSIGN_OR_RETURN(plans.emplace_back(), LoadPlan::Read(file));
    if (!plans.back().insecure && flags.credentials.tls_ca.empty())
      return InvalidArgument("{} is not \"insecure\", so it needs --tls-ca", file);
  }
  nlohmann::ordered_json results;
  bool failed = false;
  for (const LoadPlan& plan : plans) {
    ASSIGN_OR_RETURN(const auto result,
                     MeasureLoad(plan, {flags.server.value_or(plan.host), flags.credentials}));
    results.push_back(result);
    failed |= !result["errors"].empty();
  }
  Print(flags.json ? results.dump() + "\n" : FormatLoad(results));
  return failed ? Aborted("some calls failed") : absl::OkStatus();
}

void AddLoadBench(Command command) {
  auto& flags = command.State<LoadFlags>();
  command.Add("FILE", flags.files, "Configurations of ghz, in JSON").Required();
  command.Add("--server", flags.server, "HOST:PORT, in place of the files' own");
  AddCredentialFlags(command, flags.credentials);
  command.Add("--json", flags.json, "Print the results as JSON");
  command.OnRun([&flags] { return RunLoad(flags); });
}

}  // namespace

void AddBenchCommand(Command program) {
  Command command = program.Subcommand("bench", "Time prefill, reuse and decode on this machine");
  auto& flags = command.State<BenchFlags>();
  SpeedOptions& speed = flags.speed;
  command.Add("--tokens", speed.prefill_tokens, "The lengths of the full prefills")
      .Range(1, 1 << 24);
  command.Add("--notes", speed.note_counts, "The numbers of notes in a prompt")
      .Range(1, kMaxPromptMemories);
  command.Add("--note-tokens", speed.note_tokens, "The length of a note").Range(2, 1 << 20);
  command.Add("--rounds", speed.rounds, "How often each request is timed").Range(1, 1000);
  command.Add("--method", speed.method, "The reuse method");
  command.Add("--recompute", speed.recompute, "The share of each note to compute").Range(0, 1);
  AddRoleFlags(command, flags.node);
  command.Add("--json", flags.json, "Print the results as JSON");
  command.OnRun([&flags] { return RunBench(flags); });
  AddLoadBench(command.Subcommand("load", "Load a running server with gRPC calls"));
  AddSessionBench(command.Subcommand("sessions", "Time a long session's turns, pruned and not"));
}

}  // namespace memshift
