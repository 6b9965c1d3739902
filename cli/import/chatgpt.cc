// A conversation of ChatGPT's export is a tree of messages, which branches where one was edited or
// answered again. The branch that ends at `current_node` is the one that the user kept.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "absl/strings/ascii.h"
#include "base/status.h"
#include "cli/import/record.h"
#include "cli/note_json.h"
#include "proto/limits.h"

namespace memshift {
namespace {

using nlohmann::json;

json ValueNamed(const Fields& fields, std::string_view name) {
  const auto found = std::ranges::find(fields, name, &Field::name);
  // Copying a value recurses, and nothing that is read lies deep.
  const auto is_shallow = [](int depth, json::parse_event_t, json&) {
    return depth < kMaxJsonDepth;
  };
  return found == fields.end() ? json() : json::parse(found->value, is_shallow);
}

// A spoken part has a transcript, and an image has no text.
std::string TextOfMessage(const json& content) {
  std::string text;
  if (!content.contains("parts")) return text;
  for (const json& part : content["parts"]) {
    const json& own = part.contains("text") ? part["text"] : part;
    if (own.is_string()) text += own.get_ref<const std::string&>() + "\n";
  }
  absl::StripAsciiWhitespace(&text);
  return text;
}

// Empty if it is none to import.
Fields RowOfMessage(const json& message, const json& title) {
  if (message.is_null() ||
      message.value("/metadata/is_visually_hidden_from_conversation"_json_pointer, json()) == true)
    return {};
  const json recipient = message.value("recipient", json("all"));
  const json role = recipient == "bio" ? json("memory") : message.at("author").at("role");
  const bool is_said =
      (role == "user" || role == "assistant") && (recipient == "all" || recipient.is_null());
  const json& content = message.at("content");
  std::string text = TextOfMessage(content);
  if (role == "memory" && text.empty()) text = content.value("text", "");
  if (text.empty() || (!is_said && role != "memory")) return {};
  const json time = message.value("create_time", json());
  return {{"text", Quoted(text)},
          {"create_time", time.is_number() ? fmt::format("{:.3f}", time.get<double>()) : "null"},
          {"role", role.dump()},
          {"message", Quoted(message.at("id"))},
          {"conversation", title.is_string() ? title.dump() : "null"}};
}

absl::StatusOr<std::vector<Fields>> RowsOfConversation(const Fields& fields) try {
  const json nodes = ValueNamed(fields, "mapping");
  const json title = ValueNamed(fields, "title");
  std::vector<Fields> rows;
  size_t steps = 0;
  const json last = ValueNamed(fields, "current_node");
  for (const json* id = &last; !id->is_null();) {
    if (++steps > nodes.size()) return InvalidArgument("the conversation's messages form a circle");
    const json& node = nodes.at(id->get_ref<const std::string&>());
    if (Fields row = RowOfMessage(node.at("message"), title); !row.empty())
      rows.push_back(std::move(row));
    id = &node.at("parent");
  }
  std::ranges::reverse(rows);
  return rows;
} catch (const json::exception&) {
  return InvalidArgument("the conversation is not as ChatGPT exports one");
}

}  // namespace

bool IsChatGptConversation(const Fields& fields) {
  const auto has = [&](std::string_view name) {
    return std::ranges::count(fields, name, &Field::name) > 0;
  };
  return has("mapping") && has("current_node") && std::ranges::none_of(kTextNames, has);
}

absl::Status ReadChatGptConversation(const RowPlace& place, const Fields& fields,
                                     const RecordSink& sink) {
  const auto rows = RowsOfConversation(fields);
  if (!rows.ok()) return sink.on_row(place, rows.status());
  for (const Fields& row : *rows) RETURN_IF_ERROR(sink.on_row(place, row));
  return absl::OkStatus();
}

}  // namespace memshift
