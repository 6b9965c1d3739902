#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/import/record.h"
#include "cli/import/times.h"
#include "memshift/v1/memory.pb.h"

namespace memshift {

struct RowConventions {
  std::string text_field;           // in place of the usual names
  std::optional<int> user_segment;  // of a LangGraph namespace
  TimeConventions times;
};

struct NoteRow {
  v1::Memory note;  // with no owner or id if the row has none
  // For a LangGraph item: the notes by which the Python package's store finds its namespace.
  std::vector<v1::Memory> branches;
  bool lacks_zone = false;
};

// Reads our own rows, and those of mem0, A-Mem and LangGraph. A field that is none of a note's goes
// into its metadata, and null means unset.
absl::StatusOr<NoteRow> ReadNoteRow(const Fields& fields, const RowConventions& conventions);

}  // namespace memshift
