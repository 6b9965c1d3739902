#include <algorithm>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "cli/import/record.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

constexpr int kMostTitleLines = 20;

// Leaves in `text` a last character that is cut short.
bool TakeValidUtf8(std::string& text) {
  for (std::string_view rest = text; !rest.empty();) {
    const Utf8Character next = FirstCharacter(rest);
    if (next.form != Utf8Character::kValid) {
      text.erase(0, text.size() - rest.size());
      return next.form == Utf8Character::kCutShort;
    }
    rest.remove_prefix(next.size);
  }
  text.clear();
  return true;
}

class FileReading {
 public:
  FileReading(const RecordSink& sink, const FileKind& kind) : outer_(sink), kind_(kind) {
    if (kind.format == FileFormat::kText) parser_ = StartText(sink_);
    if (kind.format == FileFormat::kMarkdown) parser_ = StartMarkdown(kind.name, sink_);
  }

  absl::Status Read(std::FILE* file) {
    LineReader reader(file, kMaxRowBytes, kind_.encoding);
    while (true) {
      ASSIGN_OR_RETURN(const auto piece, reader.NextPiece());
      if (!piece) break;
      RETURN_IF_ERROR(CheckEncoding(*piece));
      RETURN_IF_ERROR(parser_ ? Push(*piece) : FindFormat(*piece));
    }
    if (!parser_ && titles_.empty()) return absl::OkStatus();
    if (!parser_) RETURN_IF_ERROR(TakeForText());
    return parser_->Finish();
  }

 private:
  absl::Status CheckEncoding(const LineReader::Line& piece) {
    const bool starts_line = std::exchange(line_, piece.number) != piece.number;
    if (starts_line && line_ == 1 && piece.text.starts_with("PK\3\4"))
      return InvalidArgument("this is a zip archive: unpack it, and import its folder");
    if (line_ <= 2 && piece.text.find('\0') != std::string::npos) {
      return InvalidArgument(
          "line {} has zero bytes, as UTF-16 without its mark does: name the "
          "encoding, as in --encoding utf-16le",
          line_);
    }
    if (remarked_) return absl::OkStatus();
    unchecked_ += piece.text;
    remarked_ = !TakeValidUtf8(unchecked_) || (!piece.goes_on && !unchecked_.empty());
    if (remarked_) {
      sink_.on_remark(
          fmt::format("line {} is not {}: name the file's encoding, as in --encoding windows-1252",
                      line_, kind_.encoding.empty() ? "UTF-8" : kind_.encoding));
    }
    return absl::OkStatus();
  }

  absl::Status Push(const LineReader::Line& piece) {
    // Text that is copied from a chat or a wiki comes in a fence.
    if (!piece.goes_on && piece.text == "```" && !parser_->InRow()) return absl::OkStatus();
    return parser_->Push(piece);
  }

  absl::Status FindFormat(const LineReader::Line& piece) {
    if (std::ranges::all_of(piece.text, absl::ascii_isspace)) return absl::OkStatus();
    parser_ = StartJson(piece.text, sink_);
    if (!parser_) parser_ = StartCsv(piece.text, sink_);
    if (!parser_) {
      titles_.push_back(piece);
      return titles_.size() > kMostTitleLines ? TakeForText() : absl::OkStatus();
    }
    for (const LineReader::Line& title : titles_)
      sink_.on_remark(fmt::format("line {} is taken for a title", title.number));
    return parser_->Push(piece);
  }

  absl::Status TakeForText() {
    if (kind_.format != FileFormat::kRecordsOrText) {
      return InvalidArgument(
          R"(found neither JSON nor a CSV header. Give lines such as {{"id": "a", "text": "..."}}, )"
          "a JSON list of those, CSV whose header has a column named text, or --format text or "
          "markdown");
    }
    parser_ = StartText(sink_);
    for (const LineReader::Line& line : titles_) RETURN_IF_ERROR(Push(line));
    return absl::OkStatus();
  }

  const RecordSink& outer_;
  const RecordSink sink_{[this](const RowPlace& place, const absl::StatusOr<Fields>& fields) {
                           return fields.ok() && IsChatGptConversation(*fields)
                                      ? ReadChatGptConversation(place, *fields, outer_)
                                      : outer_.on_row(place, fields);
                         },
                         outer_.on_remark};
  const FileKind& kind_;
  std::unique_ptr<RecordParser> parser_;
  std::vector<LineReader::Line> titles_;  // the lines before the format is known
  int64_t line_ = 0;
  std::string unchecked_;  // A piece of a line may end within a character.
  bool remarked_ = false;
};

}  // namespace

absl::Status ReadRecords(std::FILE* file, const RecordSink& sink, const FileKind& kind) {
  return FileReading(sink, kind).Read(file);
}

}  // namespace memshift
