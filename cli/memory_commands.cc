#include <cerrno>
#include <cstring>
#include <iostream>
#include <optional>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/commands.h"
#include "cli/import/command.h"
#include "cli/note_json.h"
#include "cli/server_flags.h"
#include "cli/show_report.h"
#include "client/cpp/memory_client.h"
#include "proto/limits.h"
#include "services/common/address.h"

namespace memshift {
namespace {

// Each command declares the ones that it reads.
struct MemoryFlags {
  std::string server = kDefaultGrpcAddress;
  Credentials credentials;
  std::optional<double> timeout;
  std::optional<std::string> user;
  std::optional<std::string> space;
  bool json = false;

  std::string id;
  std::string text;
  std::string metadata;
  std::vector<std::string> keywords;
  int limit = 10;
  std::string filter;
  std::optional<std::string> if_etag;
  std::optional<int> ttl;
  bool force = false;
  ImportFlags import;

  v1::Owner owner() const {
    return space ? SpaceOwner(*space) : user ? UserOwner(*user) : v1::Owner();
  }
};

absl::StatusOr<std::string> ReadTextFromInput() {
  std::string text(kMaxTextBytes + 1, '\0');
  text.resize(std::fread(text.data(), 1, text.size(), stdin));
  if (std::ferror(stdin)) return InvalidArgument("standard input: {}", std::strerror(errno));
  if (text.size() > kMaxTextBytes) {
    return InvalidArgument("the text is over the limit of {} bytes", kMaxTextBytes);
  }
  return text;
}

absl::Status Put(const MemoryFlags& flags, const MemoryClient& client) {
  v1::PutMemoryRequest request;
  if (flags.if_etag) request.set_if_etag(*flags.if_etag);
  v1::Memory& note = *request.mutable_memory();
  if (flags.ttl)
    note.mutable_expire_time()->set_seconds(absl::ToUnixSeconds(absl::Now()) + 1 + *flags.ttl);
  *note.mutable_owner() = flags.owner();
  note.set_id(flags.id);
  note.set_metadata(flags.metadata);
  ASSIGN_OR_RETURN(*note.mutable_text(), flags.text == "-" ? ReadTextFromInput() : flags.text);
  ASSIGN_OR_RETURN(const v1::PutMemoryResponse put, client.Put(request));
  const std::string outcome = put.outcome() == v1::PUT_OUTCOME_CREATED   ? "created"
                              : put.outcome() == v1::PUT_OUTCOME_UPDATED ? "updated"
                                                                         : "unchanged";
  Print(flags.json ? NoteJson(put.memory(), R"("outcome":)" + Quoted(outcome)) + "\n"
                   : fmt::format("{} {}\n", outcome, OneLine(put.memory().id())));
  return absl::OkStatus();
}

absl::Status Get(const MemoryFlags& flags, const MemoryClient& client) {
  ASSIGN_OR_RETURN(const v1::Memory note, client.Get(flags.owner(), flags.id));
  const std::string output = flags.json ? NoteJson(note) : note.text();
  Print(output.ends_with('\n') ? output : output + "\n");
  return absl::OkStatus();
}

absl::Status List(const MemoryFlags& flags, const MemoryClient& client) {
  const std::string opening = R"({"memories":[)";
  bool first = true;
  RETURN_IF_ERROR(client.ForEach(
      flags.owner(),
      [&](const v1::Memory& note) {
        Print(flags.json ? (first ? opening : ",") + "\n" + NoteJson(note)
                         : fmt::format("{}\t{}\n", OneLine(note.id()), OneLine(note.text())));
        first = false;
        return absl::OkStatus();
      },
      flags.filter));
  if (flags.json) Print((first ? opening : "\n") + "]}\n");
  return absl::OkStatus();
}

absl::Status Search(const MemoryFlags& flags, const MemoryClient& client) {
  ASSIGN_OR_RETURN(
      const v1::SearchMemoriesResponse found,
      client.Search(flags.owner(), absl::StrJoin(flags.keywords, " "), flags.limit, flags.filter));
  std::vector<std::string> rows;
  for (const auto& hit : found.hits()) {
    const v1::Memory& note = hit.memory();
    rows.push_back(flags.json ? NoteJson(note, fmt::format(R"("score":{})", hit.score()))
                              : fmt::format("{:.3f}\t{}\t{}\n", hit.score(), OneLine(note.id()),
                                            OneLine(note.text())));
  }
  Print(flags.json ? R"({"hits":[)" + absl::StrJoin(rows, ",\n") + "]}\n"
                   : absl::StrJoin(rows, ""));
  return absl::OkStatus();
}

absl::Status Delete(const MemoryFlags& flags, const MemoryClient& client) {
  v1::DeleteMemoryRequest request;
  *request.mutable_owner() = flags.owner();
  request.set_id(flags.id);
  if (flags.if_etag) request.set_if_etag(*flags.if_etag);
  RETURN_IF_ERROR(client.Delete(request));
  Print(flags.json ? fmt::format("{{\"id\":{},\"outcome\":\"deleted\"}}\n", Quoted(flags.id))
                   : fmt::format("deleted {}\n", OneLine(flags.id)));
  return absl::OkStatus();
}

absl::Status Export(const MemoryFlags& flags, const MemoryClient& client) {
  return client.ForEach(flags.owner(), [](const v1::Memory& note) {
    Print(ExportJson(note) + "\n");
    return absl::OkStatus();
  });
}

absl::Status Import(const MemoryFlags& flags, const MemoryClient& client) {
  return RunImport(flags.import, flags.owner(), flags.json, client);
}

absl::Status Erase(const MemoryFlags& flags, const MemoryClient& client) {
  if (!flags.force) {
    ASSIGN_OR_RETURN(const v1::GetUsageResponse usage, client.Usage(flags.owner()));
    fmt::print(stderr, "Erase {} for good, with {} notes? [y/N] ",
               Quoted(flags.space.value_or(flags.user.value_or(""))), usage.notes());
    std::string answer;
    std::getline(std::cin, answer);
    answer = absl::AsciiStrToLower(absl::StripAsciiWhitespace(answer));
    if (answer != "y" && answer != "yes")
      return Cancelled("nothing was erased; --force does not ask");
  }
  ASSIGN_OR_RETURN(const v1::EraseOwnerResponse receipt, client.Erase(flags.owner()));
  if (flags.json) return PrintJson(receipt);
  Print(fmt::format("erased {} notes; receipt {}\n", receipt.notes(), receipt.id()));
  for (const std::string& place : receipt.unreached()) Print("not reached: " + place + "\n");
  return absl::OkStatus();
}

absl::Status ShowUsage(const MemoryFlags& flags, const MemoryClient& client) {
  ASSIGN_OR_RETURN(const v1::GetUsageResponse usage, client.Usage(flags.owner()));
  Print(flags.json ? fmt::format("{{\"notes\":{},\"bytes\":{}}}\n", usage.notes(), usage.bytes())
                   : fmt::format("{} notes, {} bytes\n", usage.notes(), usage.bytes()));
  return absl::OkStatus();
}

}  // namespace

void AddMemoryCommands(Command program) {
  Command memory = program.Subcommand("memory", "Read and write the notes of a running store");
  auto& flags = memory.State<MemoryFlags>();
  const auto declare = [&](const std::string& name, const std::string& help,
                           absl::Status (*run)(const MemoryFlags&, const MemoryClient&)) {
    Command command = memory.Subcommand(name, help);
    command.Add("--server", flags.server, "HOST:PORT of the store's gRPC port");
    command.Add("--user", flags.user, "Whose notes");
    command.Add("--space", flags.space, "A shared space, in place of any user");
    command.Add("--timeout", flags.timeout, "Seconds to wait for each call").Range(0.001, 86400);
    command.Add("--json", flags.json, "Print JSON");
    AddCredentialFlags(command, flags.credentials);
    command.OnRun([&flags, run] {
      RETURN_IF_ERROR(ParseAddress(flags.server).status());
      RETURN_IF_ERROR(flags.credentials.Check());
      if (!flags.user && !flags.space && run != Import && run != ShowUsage) {
        return InvalidArgument("name whose notes with --user or --space");
      }
      const absl::Duration usual = run == Erase ? absl::Hours(1) : MemoryClient::kDefaultTimeout;
      return run(flags, MemoryClient({flags.server, flags.credentials},
                                     flags.timeout ? absl::Seconds(*flags.timeout) : usual));
    });
    return command;
  };

  Command put = declare("put", "Store a note, or replace the one with its id", Put);
  put.Add("TEXT", flags.text, "The note, or - for standard input").Required();
  put.Add("--id", flags.id, "The note's id; a random one if left out");
  put.Add("--metadata", flags.metadata, "A JSON object to keep with the note");
  put.Add("--ttl", flags.ttl, "Seconds until the note expires").Range(1, INT32_MAX);

  declare("get", "Print a note", Get).Add("ID", flags.id, "The note's id").Required();
  Command list = declare("list", "Print all notes, in the order of their ids", List);

  Command search = declare("search", "Rank notes against keywords", Search);
  search.Add("KEYWORDS", flags.keywords, "What to look for").Required();
  search.Add("--limit", flags.limit, "The most notes to print").Range(1, kMaxBatchNotes);

  for (Command command : {list, search}) {
    command.Add("--filter", flags.filter, "A JSON object of fields that the metadata must have");
  }

  Command remove = declare("delete", "Delete a note and its KV", Delete);
  remove.Add("ID", flags.id, "The note's id").Required();
  for (Command command : {put, remove}) {
    command.Add("--if-etag", flags.if_etag, "Fail unless the note has this etag");
  }

  AddImportFlags(declare("import", "Store the notes of a file or a folder", Import), flags.import);
  declare("erase", "Remove all that is stored or cached of an owner", Erase)
      .Add("--force", flags.force, "Do not ask first");
  declare("usage", "Count the notes of an owner, or of all", ShowUsage);

  declare("export", "Print all notes as JSON Lines that import reads", Export);
}

}  // namespace memshift
