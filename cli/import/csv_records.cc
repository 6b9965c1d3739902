#include <csv.h>

#include <algorithm>
#include <optional>
#include <span>

#include "absl/strings/str_split.h"
#include "base/status.h"
#include "cli/import/record.h"
#include "cli/note_json.h"
#include "core/text/tokenizer/unicode.h"

namespace memshift {
namespace {

using Cells = std::vector<std::string>;

// The cells of one row, which may span lines.
class CsvRow {
 public:
  explicit CsvRow(char separator) {
    csv_init(&parser_, CSV_STRICT | CSV_REPALL_NL);
    csv_set_delim(&parser_, separator);
    csv_set_space_func(&parser_, [](unsigned char byte) { return byte == ' ' ? 1 : 0; });
  }
  CsvRow(const CsvRow&) = delete;
  ~CsvRow() { csv_free(&parser_); }

  // False if a quote is out of place.
  bool AddLine(std::string line) {
    line += '\n';
    const auto on_cell = [](void* text, size_t size, void* row) {
      static_cast<CsvRow*>(row)->cells.emplace_back(size == 0 ? "" : static_cast<char*>(text),
                                                    size);
    };
    const auto on_end = [](int /*byte*/, void* row) { static_cast<CsvRow*>(row)->ended = true; };
    return csv_parse(&parser_, line.data(), line.size(), on_cell, on_end, this) == line.size();
  }

  Cells cells;
  bool ended = false;

 private:
  csv_parser parser_{};
};

class CsvRecords final : public RecordParser {
 public:
  CsvRecords(char separator, Cells header, const RecordSink& sink)
      : separator_(separator), header_(std::move(header)), sink_(sink) {}

  absl::Status Push(const LineReader::Line& piece) override {
    bytes_ += piece.text.size() + 1;
    if (bytes_ <= kMaxRowBytes) line_ += piece.text;
    if (piece.goes_on) return absl::OkStatus();
    const std::string line = std::exchange(line_, "");
    last_line_ = piece.number;
    if (!row_) first_line_ = piece.number;
    CsvRow& row = row_ ? *row_ : row_.emplace(separator_);
    if (bytes_ > kMaxRowBytes) return End(Broken("is over 8 MiB long"));
    if (row.AddLine(line)) return row.ended ? End(row.cells) : absl::OkStatus();
    // Quotes that were typed, as in 5" nails, are text if the cells add up without them.
    const Cells plain = absl::StrSplit(line, separator_);
    if (first_line_ == last_line_ && plain.size() == header_.size()) return End(plain);
    return End(Broken("has a quote out of place"));
  }

  bool InRow() const override { return bytes_ > 0; }

  absl::Status Finish() override {
    return row_ ? End(Broken("has a quote that is never closed")) : absl::OkStatus();
  }

 private:
  absl::Status Broken(const char* fault) const {
    if (first_line_ == last_line_) return InvalidArgument("the row {}", fault);
    return InvalidArgument("the row {}, and takes all up to line {}", fault, last_line_);
  }

  absl::Status End(const absl::StatusOr<Cells>& cells) {
    row_.reset();
    bytes_ = 0;
    if (!cells.ok()) return sink_.on_row({first_line_}, cells.status());
    // Files that were joined repeat their header.
    if (*cells == header_ || std::ranges::all_of(*cells, &std::string::empty))
      return absl::OkStatus();
    return sink_.on_row({first_line_}, ToFields(*cells));
  }

  absl::StatusOr<Fields> ToFields(const Cells& cells) const {
    Fields fields;
    for (size_t i = 0; i < cells.size(); ++i) {
      if (cells[i].empty()) continue;
      if (!IsValidUtf8(cells[i]))
        return InvalidArgument("the row is not UTF-8; save the file as that");
      // An unnamed first column is a table's own numbering.
      if (i == 0 && header_[0].empty()) continue;
      if (i >= header_.size() || header_[i].empty()) {
        return InvalidArgument("cell {} has no column name; put quotes around a text with {} in it",
                               i + 1, Quoted({separator_}));
      }
      fields.push_back({header_[i], Quoted(cells[i])});
    }
    return fields;
  }

  const char separator_;
  const Cells header_;
  const RecordSink& sink_;
  std::string line_;
  std::optional<CsvRow> row_;
  size_t bytes_ = 0;
  int64_t first_line_ = 0;
  int64_t last_line_ = 0;
};

}  // namespace

std::unique_ptr<RecordParser> StartCsv(std::string_view line, const RecordSink& sink) {
  for (const char separator : {',', ';', '\t', '|'}) {
    CsvRow header(separator);
    if (!header.AddLine(std::string(line)) || !header.ended) continue;
    // A lone "Memory" or "Note" is more likely a title.
    const auto named = std::ranges::count_if(header.cells, std::not_fn(&std::string::empty));
    const auto names = std::span(kTextNames).first(named > 1 ? std::size(kTextNames) : 2);
    for (const std::string& cell : header.cells) {
      if (std::ranges::count(names, PlainName(cell)) == 0) continue;
      return std::make_unique<CsvRecords>(separator, header.cells, sink);
    }
  }
  return nullptr;
}

}  // namespace memshift
