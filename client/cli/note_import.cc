#include "client/cli/note_import.h"

#include <algorithm>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "base/line_reader.h"
#include "base/sha256.h"
#include "base/status.h"
#include "client/cli/note_json.h"
#include "proto/limits.h"

namespace memshift {
namespace {

constexpr size_t kMaxLineBytes = 8 << 20;  // Fits the largest note with every byte escaped.
constexpr size_t kBatchBytes = 2 << 20;
constexpr size_t kMostIgnoredKeys = 10;

absl::Status NotJsonLines(const std::string& detail) {
  return InvalidArgument(
      R"(not JSON Lines: {}. Each line must be one object, such as {{"id": "a", "text": "..."}})",
      detail);
}

// Whether a file that starts with this line is one JSON value spread over many. Some of its lines
// could pass for rows, and importing only those would lose the rest.
bool OpensDocument(const std::string& first_line) {
  std::string marks = first_line;
  std::erase_if(marks, absl::ascii_isspace);
  return marks == "{" || marks == "[" || marks.starts_with("[{") ||
         (marks.starts_with('{') && marks.ends_with('['));
}

class Importer {
 public:
  Importer(const MemoryClient& client, const ImportOptions& options)
      : client_(client), options_(options) {
    batch_.set_skip_encoding(!options.encode);
  }

  absl::Status Add(const LineReader::Line& line) {
    if (!std::exchange(saw_row_, true) && OpensDocument(line.text)) {
      return NotJsonLines("it starts a JSON array or an object of many lines");
    }
    absl::StatusOr<v1::Memory> note = Parse(line);
    if (note.ok()) {
      RETURN_IF_ERROR(Queue(line.number, *std::move(note)));
    } else {
      rows_.push_back({.line = line.number, .error = Message(note.status())});
    }
    return rows_.size() >= kMaxBatchNotes || batch_bytes_ >= kBatchBytes ? Flush()
                                                                         : absl::OkStatus();
  }

  absl::Status Flush() {
    if (rows_.empty()) return absl::OkStatus();
    if (!saw_object_) {
      return NotJsonLines(fmt::format("line {}: {}", rows_.front().line, rows_.front().error));
    }
    v1::BatchPutMemoriesResponse response;
    if (!batch_.memories().empty()) {
      auto sent = client_.BatchPut(batch_);
      RETURN_IF_ERROR(Annotate(sent.status(), fmt::format("stopped at line {}", rows_[0].line)));
      response = *std::move(sent);
    }
    if (response.results_size() != batch_.memories_size()) {
      return Internal("the server did not answer for every note");
    }
    int next = 0;
    for (Row& row : rows_) {
      if (row.error.empty()) Count(response.results(next++), row);
      if (row.error.empty()) continue;
      ++report_.refused;
      options_.on_bad_row(row.line, row.error);
    }
    rows_.clear();
    batch_.clear_memories();
    batch_bytes_ = 0;
    return absl::OkStatus();
  }

  const ImportReport& report() const { return report_; }

 private:
  struct Row {
    int64_t line = 0;
    size_t name = 0;    // A hash of the owner and the id.
    std::string error;  // Empty for a row in the batch.
  };
  struct Seen {
    int64_t line = 0;
    size_t content = 0;  // A hash.
  };

  absl::StatusOr<v1::Memory> Parse(const LineReader::Line& line) {
    if (line.too_long) return InvalidArgument("the row is over {} bytes long", kMaxLineBytes);
    RETURN_IF_ERROR(CheckJsonObject(line.text));
    saw_object_ = true;
    ASSIGN_OR_RETURN(NoteRow row, ParseNoteRow(line.text));
    for (const std::string& key : row.ignored) {
      if (report_.ignored_keys.size() < kMostIgnoredKeys) {
        report_.ignored_keys.insert(key.substr(0, kMaxNameBytes));
      }
    }
    v1::Memory& note = row.note;
    if (!note.has_owner()) *note.mutable_owner() = options_.owner;
    if (note.owner().kind_case() == v1::Owner::KIND_NOT_SET) {
      return InvalidArgument("the row names no owner; pass --user or --space");
    }
    if (note.id().empty()) {
      note.set_id(absl::BytesToHexString(
          FieldHasher().Add(note.text()).Add(note.metadata()).Finish().substr(0, 16)));
    }
    return std::move(note);
  }

  absl::Status Queue(int64_t line, v1::Memory note) {
    const size_t name = absl::HashOf(note.owner().SerializeAsString(), note.id());
    const std::string bytes = note.SerializeAsString();
    const size_t content = absl::HashOf(bytes);
    // A row that the store refuses does not take its id, so the earlier one must be settled first.
    if (const auto earlier = seen_.find(name);
        earlier != seen_.end() && earlier->second.content != content && !rows_.empty() &&
        earlier->second.line >= rows_.front().line) {
      RETURN_IF_ERROR(Flush());
    }
    const Seen first = seen_.try_emplace(name, Seen{line, content}).first->second;
    if (first.content != content) {
      rows_.push_back({.line = line, .error = fmt::format("line {} has the same id", first.line)});
      return absl::OkStatus();
    }
    rows_.push_back({.line = line, .name = name});
    batch_bytes_ += bytes.size();
    *batch_.add_memories() = std::move(note);
    return absl::OkStatus();
  }

  void Count(const v1::BatchPutMemoriesResponse::Result& result, Row& row) {
    report_.created += result.outcome() == v1::PUT_OUTCOME_CREATED;
    report_.updated += result.outcome() == v1::PUT_OUTCOME_UPDATED;
    report_.unchanged += result.outcome() == v1::PUT_OUTCOME_UNCHANGED;
    if (result.error_code() == 0) return;
    row.error = result.error_message();
    seen_.erase(row.name);
  }

  const MemoryClient& client_;
  const ImportOptions& options_;
  ImportReport report_;
  bool saw_row_ = false;
  bool saw_object_ = false;
  std::vector<Row> rows_;  // Read, but not yet sent or reported.
  v1::BatchPutMemoriesRequest batch_;
  size_t batch_bytes_ = 0;
  absl::flat_hash_map<size_t, Seen> seen_;  // By Row::name.
};

}  // namespace

absl::StatusOr<ImportReport> ImportNotes(std::FILE* file, const MemoryClient& client,
                                         const ImportOptions& options) {
  LineReader reader(file, kMaxLineBytes);
  Importer importer(client, options);
  while (true) {
    ASSIGN_OR_RETURN(const auto line, reader.Next());
    if (!line) break;
    if (line->too_long || !std::ranges::all_of(line->text, absl::ascii_isspace)) {
      RETURN_IF_ERROR(importer.Add(*line));
    }
  }
  RETURN_IF_ERROR(importer.Flush());
  return importer.report();
}

}  // namespace memshift
