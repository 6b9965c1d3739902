#include "cli/import/command.h"

#include <unistd.h>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "cli/note_json.h"
#include "cli/terminal.h"
#include "services/common/process.h"

namespace memshift {
namespace {

constexpr size_t kMostListedErrors = 1000;  // Stderr has them all.

void PrintImportReport(const ImportReport& report, bool dry_run, bool json,
                       const std::vector<std::string>& errors) {
  std::vector<std::pair<const char*, int64_t>> counts{
      {"created", report.created}, {"updated", report.updated}, {"unchanged", report.unchanged}};
  if (dry_run) counts = {{"valid", report.valid}};
  if (json || report.expired > 0) counts.emplace_back("expired", report.expired);
  counts.emplace_back("refused", report.refused);
  std::vector<std::string> items;
  items.reserve(counts.size());
  for (const auto& [name, count] : counts) {
    items.push_back(json ? fmt::format(R"("{}":{})", name, count)
                         : fmt::format("{} {}", count, name));
  }
  Print(json ? fmt::format("{{{},\"errors\":[{}]}}\n", absl::StrJoin(items, ","),
                           absl::StrJoin(errors, ","))
             : absl::StrJoin(items, ", ") + "\n");
}

}  // namespace

void AddImportFlags(Command command, ImportFlags& flags) {
  RowConventions& conventions = flags.options.conventions;
  command.Add("FILE", flags.source.path, "A file, a folder, or - for standard input").Required();
  command
      .Add("--format", flags.source.format,
           "JSON or CSV, a note a line, or a note a section; by default as the extension says")
      .OneOf({"records", "text", "markdown"});
  command.Add("--encoding", flags.source.encoding,
              "Of a file that is not UTF-8, such as windows-1252");
  command.Add("--encode", flags.options.encode, "Build the notes' KV now, not at their first use");
  command.Add("--dry-run", flags.options.dry_run, "Check the file, and store nothing");
  command.Add("--text-field", conventions.text_field, "The JSON field that holds a note's text");
  command
      .Add("--user-segment", conventions.user_segment,
           "The label of a LangGraph namespace that is its user, from 0")
      .Range(0, 255);
  command.Add("--time-zone", flags.time_zone, "Of times that name none, such as Europe/Lisbon");
  command.Add("--date-order", conventions.times.date_order, "How to read a date such as 01/02/2024")
      .OneOf({"dmy", "mdy"});
}

absl::Status RunImport(const ImportFlags& flags, const v1::Owner& owner, bool json,
                       const MemoryClient& client) {
  const std::string name = flags.source.path == "-" ? "standard input" : flags.source.path;
  ImportOptions options = flags.options;
  options.owner = owner;
  if (!absl::LoadTimeZone(flags.time_zone, &options.conventions.times.zone)) {
    return InvalidArgument("there is no time zone {}", Quoted(flags.time_zone));
  }
  ImportReport report;
  std::vector<std::string> errors;
  options.on_remark = [&](const std::string& text) {
    fmt::print(stderr, "{}: {}\n", name, OneLine(text));
  };
  options.on_bad_row = [&](const RowPlace& place, const std::string& reason) {
    options.on_remark(place.ToString() + ": " + reason);
    if (errors.size() == kMostListedErrors) return;
    errors.push_back(fmt::format(
        R"({{{}"line":{},{}"error":{}}})",
        place.file.empty() ? "" : fmt::format(R"("file":{},)", Quoted(place.file)), place.line,
        place.item > 0 ? fmt::format(R"("item":{},)", place.item) : "", Quoted(reason)));
  };
  const absl::Duration period = absl::Seconds(isatty(STDERR_FILENO) != 0 ? 2 : 10);
  options.interrupt = [&, due = absl::Now() + period]() mutable {
    if (absl::Now() > due) {
      options.on_remark(fmt::format("{} rows so far", report.rows()));
      due = absl::Now() + period;
    }
    return CheckStopSignal();  // So that the scratch folder is removed.
  };
  const absl::Status status = ImportNotes(flags.source, client, options, report);
  if (status.ok() || report.rows() > 0) PrintImportReport(report, options.dry_run, json, errors);
  RETURN_IF_ERROR(status);
  // An owner with no notes exports an empty file, but so does an export that failed.
  if (report.rows() == 0) options.on_remark("there are no rows");
  if (report.refused == 0) return absl::OkStatus();
  return InvalidArgument("{}: {} {} refused", name, report.refused,
                         report.refused == 1 ? "row was" : "rows were");
}

}  // namespace memshift
