// Finds where each row begins and ends, so that a file of any size streams and a broken row costs
// no other. The JSON library then checks the row.
#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "base/status.h"
#include "cli/import/record.h"
#include "cli/note_json.h"

namespace memshift {
namespace {

constexpr std::string_view kListNames[] = {"results", "records", "memories", "items", "notes"};

constexpr int64_t kUsualMem0Page = 20;

// Some JSON text that is being collected.
struct OpenValue {
  // False for a byte within a string.
  bool Add(char byte) {
    if (text.size() <= kMaxRowBytes) text += byte;
    if (in_string) {
      in_string = std::exchange(escaped, !escaped && byte == '\\') || byte != '"';
      return false;
    }
    in_string = byte == '"';
    if (byte == '{' || byte == '[') ++depth;
    if (byte == '}' || byte == ']') --depth;
    return !in_string;
  }

  absl::StatusOr<Fields> Split() const {
    if (text.size() <= kMaxRowBytes) return SplitJsonObject(text);
    return InvalidArgument("the row is over {} bytes long", kMaxRowBytes);
  }

  RowPlace place;
  std::string text;
  int64_t depth = 0;
  bool in_string = false;
  bool escaped = false;
};

class JsonRecords final : public RecordParser {
 public:
  explicit JsonRecords(const RecordSink& sink) : sink_(sink) {}

  absl::Status Push(const LineReader::Line& piece) override {
    // In JSON Lines a brace at the margin starts a row, even if the last one is unfinished.
    const bool new_line = std::exchange(line_, piece.number) != piece.number;
    if (new_line && !in_list_ && piece.text.starts_with('{')) RETURN_IF_ERROR(EndOuter());
    for (const char byte : piece.text)
      RETURN_IF_ERROR(in_list_ ? TakeInList(byte) : TakeOuter(byte));
    if (piece.goes_on) return absl::OkStatus();
    OpenValue& open = in_list_ ? item_ : outer_;
    // No string spans lines.
    if (!in_list_ && (open.in_string || !open.text.starts_with('{'))) return EndOuter();
    open.in_string = open.escaped = false;
    if (!open.text.empty()) open.Add('\n');
    return absl::OkStatus();
  }

  bool InRow() const override { return in_list_ || !outer_.text.empty(); }

  absl::Status Finish() override {
    if (!in_list_) return EndOuter();
    if (!item_.text.empty()) RETURN_IF_ERROR(EndItem());
    return InvalidArgument("the file ends inside its list, after item {}: it is cut off or broken",
                           items_);
  }

 private:
  absl::Status TakeOuter(char byte) {
    if (outer_.text.empty()) {
      if (absl::ascii_isspace(byte) || byte == ',') return absl::OkStatus();
      outer_.place = {line_};
      if (byte == '[' && !has_lone_rows_) return StartList();
    }
    const bool is_object = outer_.text.starts_with('{');
    if (byte == '[' && is_object && outer_.depth == 1 && !outer_.in_string && NamesList()) {
      outer_.text += "[]";
      is_envelope_ = true;
      return StartList();
    }
    outer_.Add(byte);
    return is_object && outer_.depth == 0 ? EndOuter() : absl::OkStatus();
  }

  // Whether the outer object, whose next value is a list, is no note but holds them.
  bool NamesList() const {
    constexpr size_t kLongestStart = 4096;
    if (has_lone_rows_ || is_envelope_ || outer_.text.size() > kLongestStart) return false;
    const auto fields = SplitJsonObject(outer_.text + "0}");
    const auto is_text = [](const Field& field) {
      return std::ranges::count(kTextNames, PlainName(field.name)) > 0;
    };
    return fields.ok() && std::ranges::none_of(*fields, is_text) &&
           std::ranges::count(kListNames, PlainName(fields->back().name)) > 0;
  }

  absl::Status StartList() {
    in_list_ = true;
    items_ = 0;
    return absl::OkStatus();
  }

  absl::Status TakeInList(char byte) {
    if (item_.depth <= 0 && !item_.in_string && (byte == ',' || byte == ']')) {
      in_list_ = byte == ',';
      return item_.text.empty() ? absl::OkStatus() : EndItem();
    }
    if (item_.text.empty()) {
      if (absl::ascii_isspace(byte)) return absl::OkStatus();
      item_.place = {line_, ++items_};
    }
    const bool closes = item_.Add(byte) && byte == '}' && item_.depth == 0;
    return closes ? EndItem() : absl::OkStatus();
  }

  absl::Status EndItem() {
    const OpenValue item = std::exchange(item_, {});
    return sink_.on_row(item.place, item.Split());
  }

  absl::Status EndOuter() {
    if (outer_.text.empty()) return absl::OkStatus();
    const OpenValue outer = std::exchange(outer_, {});
    if (std::exchange(is_envelope_, false)) return CheckEnvelope(outer.Split());
    has_lone_rows_ = true;
    return sink_.on_row(outer.place, outer.Split());
  }

  absl::Status CheckEnvelope(const absl::StatusOr<Fields>& fields) const {
    if (!fields.ok()) return InvalidArgument("the object around the list is cut off or broken");
    if (items_ == kUsualMem0Page && fields->size() == 1 && fields->front().name == "results") {
      sink_.on_remark(
          "20 rows with no count are what mem0's get_all() gives by default, so the export may be "
          "cut: give it a top_k");
    }
    for (const auto& [name, value] : *fields) {
      int64_t count = 0;
      if (name == "next" && value != "null" && value != R"("")") {
        return InvalidArgument(R"(this is one page of an export: its "next" names another)");
      }
      if ((name == "count" || name == "record_count") && absl::SimpleAtoi(value, &count) &&
          count != items_) {
        return InvalidArgument(R"(this is part of an export: its "{}" is {}, but it has {} rows)",
                               name, count, items_);
      }
      if (value.starts_with('[') && value != "[]") {
        sink_.on_remark(fmt::format("the list {} is not imported", Quoted(name)));
      }
    }
    return absl::OkStatus();
  }

  const RecordSink& sink_;
  int64_t line_ = 0;
  OpenValue outer_;  // a row outside any list, or the object around one
  bool is_envelope_ = false;
  bool has_lone_rows_ = false;
  bool in_list_ = false;
  OpenValue item_;
  int64_t items_ = 0;
};

}  // namespace

std::unique_ptr<RecordParser> StartJson(std::string_view line, const RecordSink& sink) {
  std::string marks(line);
  std::erase_if(marks, absl::ascii_isspace);
  const bool is_json =
      marks.starts_with('{') || marks == "[" || marks == "[]" || marks.starts_with("[{");
  return is_json ? std::make_unique<JsonRecords>(sink) : nullptr;
}

}  // namespace memshift
