// Notes as the command line reads and prints them. Metadata is copied as text in both directions,
// so that its digits and escapes never change.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "memshift/v1/memory.pb.h"

namespace memshift {

// Fails unless `line` is one JSON object.
absl::Status CheckJsonObject(std::string_view line);

struct NoteRow {
  v1::Memory note;                   // With no owner or id if the row has none.
  std::vector<std::string> ignored;  // The keys that are no field of a note.
};

// Reads a line that passed CheckJsonObject. Keys may have any letter case, and null means unset.
absl::StatusOr<NoteRow> ParseNoteRow(std::string_view line);

// One line of an export. It names no owner, so that it can be imported for any.
std::string ExportJson(const v1::Memory& note);

// The same with the owner and the etag, and any `more` members, given as "key":value.
std::string NoteJson(const v1::Memory& note, const std::string& more = "");

// A JSON string, with its quotes.
std::string Quoted(const std::string& text);

}  // namespace memshift
