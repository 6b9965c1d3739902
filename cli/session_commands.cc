#include <google/protobuf/util/time_util.h>

#include "base/status.h"
#include "cli/commands.h"
#include "cli/server_flags.h"
#include "cli/show_report.h"
#include "client/cpp/session_client.h"
#include "services/common/address.h"

namespace memshift {
namespace {

struct SessionFlags {
  std::string server = kDefaultGrpcAddress;
  Credentials credentials;
  std::string user;
  std::string id;
  bool json = false;
};

void PrintSummary(const v1::Session& session) {
  Print(fmt::format("{}\t{} of {} tokens live\t{}\texpires {}\n", OneLine(session.id()),
                    session.live_tokens(), session.tokens(), session.retention(),
                    google::protobuf::util::TimeUtil::ToString(session.expire_time())));
}

absl::Status ListSessions(const SessionFlags& flags, const SessionClient& client) {
  ASSIGN_OR_RETURN(const auto sessions, client.List(flags.user));
  v1::ListSessionsResponse all;
  all.mutable_sessions()->Add(sessions.begin(), sessions.end());
  if (flags.json) return PrintJson(all);
  for (const v1::Session& session : sessions) PrintSummary(session);
  return absl::OkStatus();
}

absl::Status GetSession(const SessionFlags& flags, const SessionClient& client) {
  ASSIGN_OR_RETURN(const v1::Session session, client.Get(flags.user, flags.id));
  if (flags.json) return PrintJson(session);
  PrintSummary(session);
  for (const v1::SessionMessage& message : session.messages()) {
    int live = 0;
    for (const v1::TokenRange& range : message.live()) live += range.tokens();
    Print(fmt::format("{}\t{} of {}{}\n",
                      message.index() < 0 ? "template" : fmt::format("message {}", message.index()),
                      live, message.range().tokens(), message.pinned() ? "\tpinned" : ""));
  }
  return absl::OkStatus();
}

absl::Status DeleteSession(const SessionFlags& flags, const SessionClient& client) {
  RETURN_IF_ERROR(client.Delete(flags.user, flags.id));
  if (flags.json) return PrintJson(v1::DeleteSessionResponse());
  Print(fmt::format("deleted {}\n", OneLine(flags.id)));
  return absl::OkStatus();
}

}  // namespace

void AddSessionCommands(Command program) {
  Command sessions = program.Subcommand("session", "List, inspect and delete a user's sessions");
  auto& flags = sessions.State<SessionFlags>();
  const auto declare = [&](const char* name, const char* help, auto run) {
    Command command = sessions.Subcommand(name, help);
    command.Add("--server", flags.server, "HOST:PORT of the corrector's gRPC port");
    command.Add("--user", flags.user, "Whose sessions; else the anonymous user's");
    command.Add("--json", flags.json, "Print JSON");
    if (run != ListSessions) command.Add("ID", flags.id, "The session's id").Required();
    AddCredentialFlags(command, flags.credentials);
    command.OnRun([&flags, run] {
      RETURN_IF_ERROR(ParseAddress(flags.server).status());
      RETURN_IF_ERROR(flags.credentials.Check());
      return run(flags, SessionClient({flags.server, flags.credentials}));
    });
  };
  declare("list", "Print all sessions, in the order of their ids", ListSessions);
  declare("get", "Print how much of each message is live", GetSession);
  declare("delete", "Drop a session's KV", DeleteSession);
}

}  // namespace memshift
