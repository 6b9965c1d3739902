#include "services/memory_store/records/postgres/columns.h"

#include "absl/strings/escaping.h"
#include "absl/strings/str_replace.h"
#include "services/memory_store/records/note_format.h"

namespace memshift::postgres {
namespace {

using google::protobuf::Timestamp;

constexpr absl::string_view kZeroByte("\0", 1);

// A timestamptz has microseconds, and the column beside it the nanoseconds that are left.
void AddTime(const std::string& name, const Timestamp& time, nlohmann::json& row) {
  row[name + "_time"] =
      JsonTime(absl::FromUnixSeconds(time.seconds()) + absl::Nanoseconds(time.nanos()));
  row[name + "_nanos"] = time.nanos() % 1000;
}

Timestamp ReadTime(const Result& rows, int row, int column) {
  constexpr int64_t kYear2000 = 946'684'800;
  const absl::Time time =
      absl::FromUnixSeconds(kYear2000) + absl::Microseconds(rows.Bigint(row, column));
  const timespec parts = absl::ToTimespec(time);
  Timestamp read;
  read.set_seconds(parts.tv_sec);
  read.set_nanos(parts.tv_nsec + rows.Bigint(row, column + 1));
  return read;
}

}  // namespace

std::string ToText(std::string_view bytes) {
  return absl::StrReplaceAll({bytes.data(), bytes.size()}, {{kZeroByte, "\1\1"}, {"\1", "\1\2"}});
}

std::string FromText(std::string_view text) {
  return absl::StrReplaceAll({text.data(), text.size()}, {{"\1\1", kZeroByte}, {"\1\2", "\1"}});
}

std::vector<std::string> OwnerParameters(const std::string& tenant, const v1::Owner& owner) {
  if (owner.has_space()) return {ToText(tenant), "space", ToText(owner.space())};
  return {ToText(tenant), owner.has_user() ? "user" : "", ToText(owner.user())};
}

OwnerName ReadOwner(const Result& rows, int row) {
  OwnerName name{FromText(rows.Bytes(row, 0))};
  *(rows.Bytes(row, 1) == "space" ? name.owner.mutable_space() : name.owner.mutable_user()) =
      FromText(rows.Bytes(row, 2));
  return name;
}

nlohmann::json NameRow(const NoteName& name) {
  const std::vector<std::string> owner = OwnerParameters(name.tenant, name.owner);
  return {{"tenant", owner[0]}, {"kind", owner[1]}, {"owner", owner[2]}, {"id", ToText(name.id)}};
}

nlohmann::json NoteRow(const std::string& tenant, const v1::Memory& note) {
  const NoteName name{tenant, note.owner(), note.id()};
  nlohmann::json row = NameRow(name);
  row["text"] = ToText(note.text());
  if (!note.metadata().empty()) row["metadata"] = note.metadata();
  row["etag"] = note.etag();
  AddTime("create", note.create_time(), row);
  AddTime("update", note.update_time(), row);
  if (note.has_expire_time()) AddTime("expire", note.expire_time(), row);
  row["bytes"] = note.text().size() + note.metadata().size();
  row["stripe"] = StripeOf(name.key());
  nlohmann::json& terms = row["terms"] = nlohmann::json::array();
  nlohmann::json& counts = row["counts"] = nlohmann::json::array();
  int64_t words = 0;
  for (const auto& [term, count] : CountTerms(OwnerPrefix(tenant, note.owner()), note.text())) {
    terms.push_back(static_cast<int64_t>(term));
    counts.push_back(count);
    words += count;
  }
  row["words"] = words;
  return row;
}

std::string JsonTime(absl::Time time) {
  return absl::FormatTime("%E4Y-%m-%dT%H:%M:%E6SZ", time, absl::UTCTimeZone());
}

std::string JsonBytes(std::string_view bytes) {
  return "\\x" + absl::BytesToHexString({bytes.data(), bytes.size()});
}

// Every name and text is UTF-8 by now, and a copy is checked against its source.
std::string JsonParameter(const nlohmann::json& rows) {
  return rows.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

v1::Memory ReadNoteRow(const Result& rows, int row) {
  v1::Memory note;
  *note.mutable_owner() = ReadOwner(rows, row).owner;
  note.set_id(FromText(rows.Bytes(row, 3)));
  note.set_text(FromText(rows.Bytes(row, 4)));
  note.set_metadata(std::string(rows.Bytes(row, 5)));
  note.set_etag(std::string(rows.Bytes(row, 6)));
  *note.mutable_create_time() = ReadTime(rows, row, 7);
  *note.mutable_update_time() = ReadTime(rows, row, 9);
  if (!rows.Bytes(row, 11).empty()) *note.mutable_expire_time() = ReadTime(rows, row, 11);
  return note;
}

}  // namespace memshift::postgres
