#include "cli/import/source.h"

#include <set>

#include "absl/strings/ascii.h"
#include "base/file.h"
#include "base/status.h"

namespace memshift {
namespace {

namespace fs = std::filesystem;

FileFormat FormatByExtension(const fs::path& file) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  if (extension == ".md" || extension == ".markdown") return FileFormat::kMarkdown;
  return extension == ".txt" ? FileFormat::kRecordsOrText : FileFormat::kRecords;
}

FileKind KindOf(const ImportSource& source, const fs::path& name) {
  return {source.format.empty()         ? FormatByExtension(name)
          : source.format == "text"     ? FileFormat::kText
          : source.format == "markdown" ? FileFormat::kMarkdown
                                        : FileFormat::kRecords,
          source.encoding, name};
}

bool HoldsNotes(const fs::path& file) {
  return FormatByExtension(file) != FileFormat::kRecords ||
         (file.stem().string().starts_with("conversations") && file.extension() == ".json");
}

absl::Status ReadFolder(const ImportSource& source, const RecordSink& sink) try {
  std::set<fs::path> names;
  int64_t others = 0;
  for (fs::recursive_directory_iterator entry(source.path), end; entry != end; ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file() && HoldsNotes(entry->path())) {
      names.insert(entry->path().lexically_relative(source.path));
    } else if (!entry->is_directory() || entry->is_symlink()) {
      ++others;
    }
  }
  if (names.empty())
    return InvalidArgument("the directory has no Markdown, no text and no conversations.json");
  if (others > 0)
    sink.on_remark(
        fmt::format("files left out, as neither Markdown, text nor conversations: {}", others));
  for (const fs::path& name : names) {
    const RecordSink named{
        [&](RowPlace place, const absl::StatusOr<Fields>& fields) {
          place.file = name;
          return sink.on_row(place, fields);
        },
        [&](const std::string& remark) { sink.on_remark(name.string() + ": " + remark); }};
    ASSIGN_OR_RETURN(const File file, OpenFile(source.path / name));
    RETURN_IF_ERROR(Annotate(ReadRecords(file.get(), named, KindOf(source, name)), name.string()));
  }
  return absl::OkStatus();
} catch (const fs::filesystem_error& error) {
  return InvalidArgument("cannot list {}: {}", error.path1().string(), error.code().message());
}

}  // namespace

absl::Status ReadSource(const ImportSource& source, const RecordSink& sink) {
  if (source.path == "-")
    return Annotate(ReadRecords(stdin, sink, KindOf(source, "")), "standard input");
  if (std::error_code error; fs::is_directory(source.path, error))
    return Annotate(ReadFolder(source, sink), source.path);
  ASSIGN_OR_RETURN(const File file, OpenFile(source.path));
  return Annotate(ReadRecords(file.get(), sink, KindOf(source, fs::path(source.path).filename())),
                  source.path);
}

}  // namespace memshift
