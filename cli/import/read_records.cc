#include <algorithm>
#include <span>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "cli/import/record.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

constexpr int kMostTitleLines = 20;
constexpr int kTrialLines = 20;

// Where its text has no zeros, as Chinese has none, its line ends still do.
bool LooksLikeUtf16(const LineReader::Line& piece) {
  const std::string_view text = piece.text;
  if (piece.number > 2 || text.empty()) return false;
  return (piece.number == 1 ? text.back() : text.front()) == 0 ||
         4 * std::ranges::count(text, 0) >= std::ssize(text);
}

std::unique_ptr<RecordParser> StartRecords(std::string_view line, const RecordSink& sink) {
  auto parser = StartJson(line, sink);
  return parser ? std::move(parser) : StartCsv(line, sink);
}

// Text that is copied from a chat or a wiki comes in one.
bool IsFence(const LineReader::Line& piece, const RecordParser& parser) {
  return !piece.goes_on && piece.text == "```" && !parser.InRow();
}

// One line of prose may look like a header or like JSON, but the next ones then make poor rows.
bool ReadWellAsRecords(std::span<const LineReader::Line> lines, int titles) {
  const std::string& first = lines.front().text;
  const RecordSink nobody;
  const bool has_columns =
      StartJson(first, nobody) == nullptr && first.find_first_of(",;\t|") != first.npos;
  int fits = 0;
  int misfits = 0;
  const RecordSink counter{
      [&](const RowPlace&, const absl::StatusOr<Fields>& fields) {
        ++(fields.ok() && fields->size() > (has_columns ? 1 : 0) ? fits : misfits);
        return absl::OkStatus();
      },
      [](const std::string&) {}};
  const auto parser = StartRecords(first, counter);
  for (const LineReader::Line& line : lines) {
    if (IsFence(line, *parser)) continue;
    if (!parser->Push(line).ok()) return fits > 0;
  }
  if (lines.size() > kTrialLines) return misfits <= fits;
  return (parser->Finish().ok() || fits > 0) && misfits <= fits && titles <= 2 * fits;
}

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
    if (!parser_ && !trial_.empty()) RETURN_IF_ERROR(EndTrial());
    if (!parser_ && titles_.empty()) return absl::OkStatus();
    if (!parser_) RETURN_IF_ERROR(TakeForText());
    return parser_->Finish();
  }

 private:
  absl::Status CheckEncoding(const LineReader::Line& piece) {
    const bool starts_line = std::exchange(line_, piece.number) != piece.number;
    if (starts_line && line_ == 1 && piece.text.starts_with("PK\3\4"))
      return InvalidArgument("this is a zip archive: unpack it, and import its folder");
    if (LooksLikeUtf16(piece)) {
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
    return IsFence(piece, *parser_) ? absl::OkStatus() : parser_->Push(piece);
  }

  absl::Status FindFormat(const LineReader::Line& piece) {
    if (!trial_.empty() || StartRecords(piece.text, sink_) != nullptr) {
      trial_.push_back(piece);
      const bool is_sure = kind_.format == FileFormat::kRecords || trial_.size() > kTrialLines;
      return is_sure ? EndTrial() : absl::OkStatus();
    }
    const bool ends_line = !titles_.empty() && titles_.back().goes_on;
    if (ends_line || !std::ranges::all_of(piece.text, absl::ascii_isspace))
      titles_.push_back(piece);
    return titles_.size() > kMostTitleLines ? TakeForText() : absl::OkStatus();
  }

  absl::Status EndTrial() {
    if (kind_.format == FileFormat::kRecords || ReadWellAsRecords(trial_, titles_.size())) {
      parser_ = StartRecords(trial_.front().text, sink_);
      for (const LineReader::Line& title : titles_)
        sink_.on_remark(fmt::format("line {} is taken for a title", title.number));
    } else {
      RETURN_IF_ERROR(TakeForText());
    }
    for (const LineReader::Line& line : trial_) RETURN_IF_ERROR(Push(line));
    return absl::OkStatus();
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
  std::vector<LineReader::Line> trial_;   // from the first one that may start records
  int64_t line_ = 0;
  std::string unchecked_;  // A piece of a line may end within a character.
  bool remarked_ = false;
};

}  // namespace

absl::Status ReadRecords(std::FILE* file, const RecordSink& sink, const FileKind& kind) {
  return FileReading(sink, kind).Read(file);
}

}  // namespace memshift
