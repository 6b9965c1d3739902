#pragma once

#include <string>

#include "cli/import/record.h"

namespace memshift {

// What is imported.
struct ImportSource {
  std::string path;      // a file, a folder, or "-" for standard input
  std::string format;    // "records", "text" or "markdown"; empty goes by a file's extension
  std::string encoding;  // as LineReader takes it
};

// Of a folder it reads the Markdown, the text and ChatGPT's conversations, at any depth.
absl::Status ReadSource(const ImportSource& source, const RecordSink& sink);

}  // namespace memshift
