// The rows of a file that is imported, whatever its format.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "base/line_reader.h"

namespace memshift {

inline constexpr size_t kMaxRowBytes = 8 << 20;  // Fits the largest note with every byte escaped.

// A value stays JSON text, so that its digits and escapes never change.
struct Field {
  std::string name;
  std::string value;
};
using Fields = std::vector<Field>;

struct RowPlace {
  int64_t line = 0;
  int64_t item = 0;  // within a JSON list, from 1
  std::string file;  // within a folder

  std::string ToString() const;
};

struct RecordSink {
  // An error that it returns ends the reading.
  std::function<absl::Status(const RowPlace&, const absl::StatusOr<Fields>&)> on_row;
  std::function<void(const std::string&)> on_remark;
};

// Reads one format. An error means that the file as a whole is wrong.
class RecordParser {
 public:
  virtual ~RecordParser() = default;
  virtual absl::Status Push(const LineReader::Line& piece) = 0;
  virtual bool InRow() const = 0;
  virtual absl::Status Finish() = 0;
};

enum class FileFormat {
  kRecords,        // JSON or CSV, as the first lines tell
  kRecordsOrText,  // the same, or else kText
  kText,
  kMarkdown,
};

struct FileKind {
  FileFormat format = FileFormat::kRecords;
  std::string encoding;  // as LineReader takes it
  std::string name;      // for the metadata of Markdown's notes
};

// Streams a file's rows.
absl::Status ReadRecords(std::FILE* file, const RecordSink& sink, const FileKind& kind = {});

// A note for each line that is not blank.
std::unique_ptr<RecordParser> StartText(const RecordSink& sink);
// A note for each section, with its heading.
std::unique_ptr<RecordParser> StartMarkdown(const std::string& file_name, const RecordSink& sink);

// Whether the row is a conversation of ChatGPT's export.
bool IsChatGptConversation(const Fields& fields);
// Gives a row for each message that the user saw, and for each memory that ChatGPT saved.
absl::Status ReadChatGptConversation(const RowPlace& place, const Fields& fields,
                                     const RecordSink& sink);

// Fails unless `text` is one JSON object.
absl::StatusOr<Fields> SplitJsonObject(std::string_view text);
std::string JoinJsonObject(const Fields& fields);

// A field's name in lower case, with underscores between its words: "Created At" is created_at.
std::string PlainName(std::string_view name);

// In the order in which they are preferred.
inline constexpr std::string_view kTextNames[] = {"text", "content", "memory", "note"};

// Each returns null unless a file of its format can start with `line`, which is then pushed.

// JSON Lines, lists of objects, and an object around such a list, as mem0 exports it.
std::unique_ptr<RecordParser> StartJson(std::string_view line, const RecordSink& sink);
// With a header that names a column of text, and commas, semicolons, tabs or bars.
std::unique_ptr<RecordParser> StartCsv(std::string_view line, const RecordSink& sink);

}  // namespace memshift
