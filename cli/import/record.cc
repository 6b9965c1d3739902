#include "cli/import/record.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "base/status.h"
#include "cli/note_json.h"

namespace memshift {
namespace {

using nlohmann::json;

// Checks JSON without building it. The library's own messages would quote the note.
struct RowChecker : nlohmann::detail::json_sax_acceptor<json> {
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

}  // namespace

std::string RowPlace::ToString() const {
  return (file.empty() ? "" : file + ", ") +
         (item == 0 ? fmt::format("line {}", line) : fmt::format("line {}, item {}", line, item));
}

absl::StatusOr<Fields> SplitJsonObject(std::string_view text) {
  // The parser takes a zero byte for the end of its input.
  if (!Trim(text).starts_with('{') || text.find('\0') != std::string::npos) {
    return InvalidArgument("the row is not a JSON object");
  }
  RowChecker checker;
  if (!json::sax_parse(text, &checker)) return checker.status;
  Fields fields;
  for (std::string_view rest = Trim(text).substr(1); !rest.empty();) {
    const std::string_view name = TakeItem(rest);
    if (name.empty()) break;
    fields.push_back({json::parse(name).get<std::string>(), std::string(TakeItem(rest))});
  }
  return fields;
}

std::string JoinJsonObject(const Fields& fields) {
  std::string text = "{";
  for (const auto& [name, value] : fields) {
    text += fmt::format("{}{}:{}", text.size() > 1 ? "," : "", Quoted(name), value);
  }
  return text + "}";
}

std::string PlainName(std::string_view name) {
  std::string plain;
  char last = ' ';
  for (const char next : Trim(name)) {
    if (absl::ascii_isupper(next) && absl::ascii_islower(last)) plain += '_';
    plain += next == ' ' || next == '-' ? '_' : absl::ascii_tolower(next);
    last = next;
  }
  return plain;
}

}  // namespace memshift
