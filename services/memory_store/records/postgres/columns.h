// Between records and the columns of their tables.
#pragma once

#include <nlohmann/json.hpp>

#include "services/memory_store/records/postgres/pool.h"
#include "services/memory_store/records/records.h"

namespace memshift::postgres {

// PostgreSQL's text cannot hold a zero byte. So that is stored as the bytes 1 1, and the byte 1 as
// 1 2, which keeps the order of names.
std::string ToText(std::string_view bytes);
std::string FromText(std::string_view text);

// The tenant, the kind and the owner, as three parameters. An owner that is unset has no kind.
std::vector<std::string> OwnerParameters(const std::string& tenant, const v1::Owner& owner);
// From those three, as a result's first columns.
OwnerName ReadOwner(const Result& rows, int row);

// Rows are written as JSON objects, by column.
nlohmann::json NameRow(const NoteName& name);
nlohmann::json NoteRow(const std::string& tenant, const v1::Memory& note);
std::string JsonTime(absl::Time time);  // to the microsecond
std::string JsonBytes(std::string_view bytes);
std::string JsonParameter(const nlohmann::json& rows);

// What ReadNoteRow takes as a result's first columns.
inline constexpr char kNoteColumns[] =
    "tenant, kind, owner, id, text, metadata, etag, create_time, create_nanos, update_time, "
    "update_nanos, expire_time, expire_nanos, bytes";
inline constexpr int kNoteBytesColumn = 13;
v1::Memory ReadNoteRow(const Result& rows, int row);

}  // namespace memshift::postgres
