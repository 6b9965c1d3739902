// Notes as the command line prints them. Metadata is copied as text, so that its digits and escapes
// never change.
#pragma once

#include <string>

#include "memshift/v1/memory.pb.h"

namespace memshift {

// One line of an export. It names no owner, so that it can be imported for any.
std::string ExportJson(const v1::Memory& note);

// The same with the owner and the etag, and any `more` members, given as "key":value.
std::string NoteJson(const v1::Memory& note, const std::string& more = "");

// A JSON string, with its quotes.
std::string Quoted(const std::string& text);

}  // namespace memshift
