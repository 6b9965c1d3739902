#pragma once

#include <memory>

#include "cli/import/record.h"

namespace memshift {

// Each returns null unless a file of its format can start with `line`, which is then pushed.

// JSON Lines, lists of objects, and an object around such a list, as mem0 exports it.
std::unique_ptr<RecordParser> StartJson(std::string_view line, const RecordSink& sink);
// With a header that names a column of text, and commas, semicolons, tabs or bars.
std::unique_ptr<RecordParser> StartCsv(std::string_view line, const RecordSink& sink);

}  // namespace memshift
