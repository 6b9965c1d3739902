#include "core/text/tools.h"

#include "core/text/jinja/printing.h"
#include "core/text/ordered_json.h"

namespace memshift {
namespace {

using jinja::kTemplate;
using jinja::Text;
using jinja::Value;
using Json = nlohmann::ordered_json;

Value ToValue(const Json& json, jinja::Origin origin) {
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) return json.get<double>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number()) return json.get<double>();
  if (json.is_string()) return Text(json.get_ref<const std::string&>(), origin);
  if (json.is_array()) {
    jinja::List list;
    for (const Json& item : json) list.push_back(ToValue(item, origin));
    return list;
  }
  if (!json.is_object()) return jinja::None{};
  jinja::Dict dict;
  for (const auto& [key, item] : json.items())
    dict.emplace_back(Text(key, origin), ToValue(item, origin));
  return dict;
}

void AppendTools(const jinja::List& tools, Text& text) {
  text.Append(
      "# Tools\n\nYou may call one or more functions to assist with the user query.\n\nYou are "
      "provided with function signatures within <tools></tools> XML tags:\n<tools>",
      kTemplate);
  for (const Value& tool : tools) {
    text.Append("\n", kTemplate);
    text.Append(jinja::ToJson(tool, std::nullopt));
  }
  text.Append(
      "\n</tools>\n\nFor each function call, return a json object with function name and arguments "
      "within <tool_call></tool_call> XML tags:\n<tool_call>\n{\"name\": <function-name>, "
      "\"arguments\": <args-json-object>}\n</tool_call>",
      kTemplate);
}

void AppendCall(const Value& call, Text& text) {
  text.Append(text.size() > 0 ? "\n<tool_call>\n" : "<tool_call>\n", kTemplate);
  text.Append(jinja::ToJson(call.Field("function"), std::nullopt));
  text.Append("\n</tool_call>", kTemplate);
}

}  // namespace

bool TemplateKnowsTools(std::string_view source) { return source.find("tool") != source.npos; }

CallFormat CallFormat::OfTemplate(std::string_view source) {
  const auto spells = [&](std::string_view text) { return source.find(text) != source.npos; };
  if (!TemplateKnowsTools(source) || spells("<tool_call>")) {
    return {"<tool_call>", "</tool_call>", "<tool_call>\n"};
  }
  // Mistral's marker is a special token, which prints nothing, and its ids have nine characters.
  if (spells("[TOOL_CALLS]")) {
    return {.opening = spells("[TOOL_CALLS] [") ? "[TOOL_CALLS] [" : "[TOOL_CALLS][",
            .id_prefix = ""};
  }
  return {.arguments_key = "parameters"};  // Llama 3's
}

Value JsonOrText(const std::string& text, jinja::Origin origin) {
  const std::optional<Json> json = ParseInOrder(text);
  return json ? ToValue(*json, origin) : Text(text, origin);
}

jinja::Dict CallToDict(const ToolCall& call, jinja::Origin origin) {
  jinja::Dict function;
  Set(function, "name", Text(call.name, origin));
  Set(function, "arguments", JsonOrText(call.arguments, origin));
  jinja::Dict dict;
  Set(dict, "id", Text(call.id, origin));
  Set(dict, "type", Text("function", kTemplate));
  Set(dict, "function", std::move(function));
  return dict;
}

jinja::List InlineTools(const jinja::List& messages, const jinja::List& tools) {
  struct Plain {
    Text role;
    Text content;
    Value name;
  };
  std::vector<Plain> plain;
  bool after_result = false;
  for (const Value& message : messages) {
    const bool result = message.Field("role").bytes() == "tool";
    if (result) {
      if (!after_result) plain.push_back({Text("user", kTemplate)});
      Text& text = plain.back().content;
      text.Append(after_result ? "\n<tool_response>\n" : "<tool_response>\n", kTemplate);
      text.Append(message.Field("content").text());
      text.Append("\n</tool_response>", kTemplate);
    } else {
      plain.push_back(
          {message.Field("role").text(), message.Field("content").text(), message.Field("name")});
      if (const Value calls = message.Field("tool_calls"); calls.IsTrue()) {
        for (const Value& call : calls.list()) AppendCall(call, plain.back().content);
      }
    }
    after_result = result;
  }
  if (!tools.empty()) {
    if (plain[0].role.bytes() == "system") {
      plain[0].content.Append("\n\n", kTemplate);
    } else {
      plain.insert(plain.begin(), {Text("system", kTemplate)});
    }
    AppendTools(tools, plain[0].content);
  }
  jinja::List list;
  for (auto& [role, content, name] : plain) {
    jinja::Dict dict;
    Set(dict, "role", std::move(role));
    Set(dict, "content", std::move(content));
    if (name.IsTrue()) Set(dict, "name", std::move(name));
    list.emplace_back(std::move(dict));
  }
  return list;
}

}  // namespace memshift
