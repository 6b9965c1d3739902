#include "client/cli/note_json.h"

#include <google/protobuf/util/time_util.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/time/time.h"
#include "base/status.h"

namespace memshift {
namespace {

using google::protobuf::Timestamp;
using google::protobuf::util::TimeUtil;
using nlohmann::json;

constexpr std::array<std::string_view, 8> kFields = {
    "id", "text", "user", "space", "metadata", "create_time", "update_time", "etag"};

// Checks JSON without building it. The library's own messages would quote the note.
struct Checker : nlohmann::detail::json_sax_acceptor<json> {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): the parser is a template.
  bool parse_error(size_t position, const std::string& /*token*/, const json::exception& error) {
    std::string_view problem = "is not valid JSON";
    if (absl::StrContains(error.what(), "invalid string: surrogate")) {
      problem = "has half of a surrogate pair, which is no character,";
    } else if (absl::StrContains(error.what(), "invalid string: ill-formed UTF-8")) {
      problem = "is not valid UTF-8";
    }
    status = InvalidArgument("the row {} at byte {}", problem, position);
    return false;
  }

  absl::Status status;
};

std::string_view Trim(std::string_view text) {
  const absl::string_view trimmed = absl::StripAsciiWhitespace({text.data(), text.size()});
  return {trimmed.data(), trimmed.size()};
}

// Takes from `rest` the JSON text up to the next colon, comma or brace of the outer object.
std::string_view TakeItem(std::string_view& rest) {
  size_t size = 0;
  for (int depth = 0; depth > 0 || std::string_view(":,}").find(rest[size]) == std::string::npos;
       ++size) {
    if (rest[size] == '{' || rest[size] == '[') ++depth;
    if (rest[size] == '}' || rest[size] == ']') --depth;
    if (rest[size] != '"') continue;
    for (++size; rest[size] != '"'; ++size) size += rest[size] == '\\';
  }
  const std::string_view item = Trim(rest.substr(0, size));
  rest.remove_prefix(size + 1);
  return item;
}

absl::StatusOr<std::string> ReadString(const std::string& key, std::string_view value) {
  if (!value.starts_with('"')) return InvalidArgument("\"{}\" is not a string", key);
  return json::parse(value).get<std::string>();
}

// Databases export ids as whole numbers.
absl::StatusOr<std::string> ReadName(const std::string& key, std::string_view value) {
  if (value.find_first_not_of("-0123456789") == std::string::npos) return std::string(value);
  return ReadString(key, value);
}

absl::StatusOr<Timestamp> ReadTime(const std::string& key, std::string_view value) {
  ASSIGN_OR_RETURN(const std::string text, ReadString(key, value));
  absl::Time time;
  if (!absl::ParseTime(absl::RFC3339_full, text, &time, nullptr) &&
      !absl::ParseTime("%Y-%m-%d %H:%M:%E*S%Ez", text, &time, nullptr)) {
    return InvalidArgument("\"{}\" is not a time with a zone, such as 2024-11-03T08:30:00Z", key);
  }
  const timespec parts = absl::ToTimespec(time);
  Timestamp timestamp;
  timestamp.set_seconds(parts.tv_sec);
  timestamp.set_nanos(parts.tv_nsec);
  return timestamp;
}

absl::Status SetField(const std::string& key, std::string_view value, v1::Memory& note) {
  if (key == "id") {
    ASSIGN_OR_RETURN(*note.mutable_id(), ReadName(key, value));
  } else if (key == "text") {
    ASSIGN_OR_RETURN(*note.mutable_text(), ReadString(key, value));
  } else if (key == "user") {
    ASSIGN_OR_RETURN(*note.mutable_owner()->mutable_user(), ReadName(key, value));
  } else if (key == "space") {
    ASSIGN_OR_RETURN(*note.mutable_owner()->mutable_space(), ReadName(key, value));
  } else if (key == "metadata") {
    note.set_metadata(std::string(value));
  } else if (key == "create_time") {
    ASSIGN_OR_RETURN(*note.mutable_create_time(), ReadTime(key, value));
  } else if (key == "update_time") {
    ASSIGN_OR_RETURN(*note.mutable_update_time(), ReadTime(key, value));
  }
  return absl::OkStatus();
}

std::string Members(const v1::Memory& note) {
  return fmt::format(
      R"("id":{},"text":{}{}{},"create_time":"{}","update_time":"{}")", Quoted(note.id()),
      Quoted(note.text()), note.metadata().empty() ? "" : R"(,"metadata":)", note.metadata(),
      TimeUtil::ToString(note.create_time()), TimeUtil::ToString(note.update_time()));
}

}  // namespace

absl::Status CheckJsonObject(std::string_view line) {
  // The parser takes a zero byte for the end of its input.
  if (!Trim(line).starts_with('{') || line.find('\0') != std::string::npos) {
    return InvalidArgument("the row is not a JSON object");
  }
  Checker checker;
  json::sax_parse(line, &checker);
  return checker.status;
}

absl::StatusOr<NoteRow> ParseNoteRow(std::string_view line) {
  NoteRow row;
  std::map<std::string, std::string_view> fields;
  for (std::string_view rest = Trim(line).substr(1); !rest.empty();) {
    const std::string_view quoted_key = TakeItem(rest);
    if (quoted_key.empty()) break;
    const std::string_view value = TakeItem(rest);
    if (value == "null") continue;
    std::string key(Trim(json::parse(quoted_key).get<std::string>()));
    absl::AsciiStrToLower(&key);
    if (std::ranges::find(kFields, key) == kFields.end()) {
      row.ignored.push_back(std::move(key));
    } else if (!fields.emplace(key, value).second) {
      return InvalidArgument("the row has \"{}\" twice", key);
    }
  }
  if (!fields.contains("text")) return InvalidArgument("the row has no \"text\"");
  if (fields.contains("user") && fields.contains("space")) {
    return InvalidArgument("the row names both a user and a space");
  }
  for (const auto& [key, value] : fields) RETURN_IF_ERROR(SetField(key, value, row.note));
  return row;
}

std::string ExportJson(const v1::Memory& note) { return "{" + Members(note) + "}"; }

std::string NoteJson(const v1::Memory& note, const std::string& more) {
  const v1::Owner& owner = note.owner();
  return fmt::format(R"({{"{}":{},{},"etag":{}{}{}}})", owner.has_space() ? "space" : "user",
                     Quoted(owner.has_space() ? owner.space() : owner.user()), Members(note),
                     Quoted(note.etag()), more.empty() ? "" : ",", more);
}

std::string Quoted(const std::string& text) {
  return json(text).dump(-1, ' ', false, json::error_handler_t::replace);
}

}  // namespace memshift
