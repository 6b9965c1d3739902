#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "cli/import/record.h"

namespace memshift {
namespace {

constexpr int kMostTitleLines = 20;

absl::Status UnknownFormat() {
  return InvalidArgument(
      R"(found neither JSON nor a CSV header. Give lines such as {{"id": "a", "text": "..."}}, )"
      "a JSON list of those, or CSV whose header has a column named text");
}

}  // namespace

absl::Status ReadRecords(std::FILE* file, const RecordSink& sink) {
  LineReader reader(file, kMaxRowBytes);
  std::unique_ptr<RecordParser> parser;
  std::vector<int64_t> titles;
  while (true) {
    ASSIGN_OR_RETURN(const auto piece, reader.NextPiece());
    if (!piece) break;
    // Text that is copied from a chat or a wiki comes in a fence.
    if (!piece->goes_on && parser && piece->text == "```" && !parser->InRow()) continue;
    if (!parser) {
      if (std::ranges::all_of(piece->text, absl::ascii_isspace)) continue;
      parser = StartJson(piece->text, sink);
      if (!parser) parser = StartCsv(piece->text, sink);
      if (!parser) {
        titles.push_back(piece->number);
        if (titles.size() > kMostTitleLines) return UnknownFormat();
        continue;
      }
      for (const int64_t line : titles)
        sink.on_remark(fmt::format("line {} is taken for a title", line));
    }
    RETURN_IF_ERROR(parser->Push(*piece));
  }
  if (parser) return parser->Finish();
  return titles.empty() ? absl::OkStatus() : UnknownFormat();
}

}  // namespace memshift
