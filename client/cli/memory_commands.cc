#include <algorithm>
#include <cerrno>
#include <cstring>
#include <optional>

#include "absl/strings/str_join.h"
#include "base/file.h"
#include "base/status.h"
#include "client/cli/commands.h"
#include "client/cli/note_import.h"
#include "client/cli/note_json.h"
#include "client/cli/terminal.h"
#include "client/cpp/memory_client.h"
#include "proto/limits.h"
#include "services/common/address.h"

namespace memshift {
namespace {

// Each command declares the ones that it reads.
struct MemoryFlags {
  std::string server = kDefaultGrpcAddress;
  double timeout = absl::ToDoubleSeconds(MemoryClient::kDefaultTimeout);
  std::optional<std::string> user;
  std::optional<std::string> space;
  bool json = false;

  std::string id;
  std::string text;
  std::string metadata;
  std::vector<std::string> keywords;
  int limit = 10;
  std::string file;
  bool encode = false;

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
  v1::Memory note;
  *note.mutable_owner() = flags.owner();
  note.set_id(flags.id);
  note.set_metadata(flags.metadata);
  ASSIGN_OR_RETURN(*note.mutable_text(), flags.text == "-" ? ReadTextFromInput() : flags.text);
  ASSIGN_OR_RETURN(const v1::PutMemoryResponse put, client.Put(note));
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
  RETURN_IF_ERROR(client.ForEach(flags.owner(), [&](const v1::Memory& note) {
    Print(flags.json ? (first ? opening : ",") + "\n" + NoteJson(note)
                     : fmt::format("{}\t{}\n", OneLine(note.id()), OneLine(note.text())));
    first = false;
    return absl::OkStatus();
  }));
  if (flags.json) Print((first ? opening : "\n") + "]}\n");
  return absl::OkStatus();
}

absl::Status Search(const MemoryFlags& flags, const MemoryClient& client) {
  ASSIGN_OR_RETURN(const v1::SearchMemoriesResponse found,
                   client.Search(flags.owner(), absl::StrJoin(flags.keywords, " "), flags.limit));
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
  RETURN_IF_ERROR(client.Delete(flags.owner(), flags.id));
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
  const bool piped = flags.file == "-";
  const std::string name = piped ? "standard input" : flags.file;
  ASSIGN_OR_RETURN(const File file, piped ? absl::StatusOr<File>(File()) : OpenFile(name));

  constexpr size_t kMostListedErrors = 1000;  // Stderr has them all.
  std::vector<std::string> errors;
  const auto on_bad_row = [&](int64_t line, const std::string& reason) {
    fmt::print(stderr, "{}: line {}: {}\n", name, line, reason);
    if (errors.size() == kMostListedErrors) return;
    errors.push_back(fmt::format(R"({{"line":{},"error":{}}})", line, Quoted(reason)));
  };
  const auto report =
      ImportNotes(piped ? stdin : file.get(), client,
                  {.owner = flags.owner(), .encode = flags.encode, .on_bad_row = on_bad_row});
  RETURN_IF_ERROR(Annotate(report.status(), name));

  // An owner with no notes exports an empty file, but so does an export that failed.
  if (report->created + report->updated + report->unchanged + report->refused == 0) {
    fmt::print(stderr, "{}: there are no rows\n", name);
  }
  std::vector<std::string> keys;
  keys.reserve(report->ignored_keys.size());
  for (const std::string& key : report->ignored_keys) keys.push_back(Quoted(key));
  if (!keys.empty()) {
    fmt::print(stderr, "{}: ignored the keys {}; put them under \"metadata\" to keep them\n", name,
               absl::StrJoin(keys, ", "));
  }
  if (flags.json) {
    Print(fmt::format(R"({{"created":{},"updated":{},"unchanged":{},"refused":{},"errors":[{}]}})",
                      report->created, report->updated, report->unchanged, report->refused,
                      absl::StrJoin(errors, ",")));
  } else {
    Print(fmt::format("{} created, {} updated, {} unchanged, {} refused", report->created,
                      report->updated, report->unchanged, report->refused));
  }
  Print("\n");
  if (report->refused == 0) return absl::OkStatus();
  return InvalidArgument("{}: {} {} not imported", name, report->refused,
                         report->refused == 1 ? "row was" : "rows were");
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
    command.OnRun([&flags, run] {
      RETURN_IF_ERROR(ParseAddress(flags.server).status());
      if (!flags.user && !flags.space && run != Import) {
        return InvalidArgument("name whose notes with --user or --space");
      }
      return run(flags, MemoryClient(flags.server, absl::Seconds(flags.timeout)));
    });
    return command;
  };

  Command put = declare("put", "Store a note, or replace the one with its id", Put);
  put.Add("TEXT", flags.text, "The note, or - for standard input").Required();
  put.Add("--id", flags.id, "The note's id; a random one if left out");
  put.Add("--metadata", flags.metadata, "A JSON object to keep with the note");

  declare("get", "Print a note", Get).Add("ID", flags.id, "The note's id").Required();
  declare("list", "Print all notes, in the order of their ids", List);

  Command search = declare("search", "Rank notes against keywords", Search);
  search.Add("KEYWORDS", flags.keywords, "What to look for").Required();
  search.Add("--limit", flags.limit, "The most notes to print").Range(1, kMaxBatchNotes);

  declare("delete", "Delete a note and its KV", Delete)
      .Add("ID", flags.id, "The note's id")
      .Required();

  Command load = declare("import", R"(Store JSON Lines of {"id", "text"})", Import);
  load.Add("FILE", flags.file, "The file, or - for standard input").Required();
  load.Add("--encode", flags.encode, "Build the notes' KV now, not at their first use");

  declare("export", "Print all notes as JSON Lines that import reads", Export);
}

}  // namespace memshift
