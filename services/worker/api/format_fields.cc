#include "services/worker/api/format_fields.h"

#include <algorithm>

#include "base/status.h"
#include "core/text/chat/ordered_json.h"

namespace memshift {
namespace {

using nlohmann::json;
using nlohmann::ordered_json;

// Null if there is none. `path` is a JSON pointer.
template <typename Json>
Json FieldAt(const Json& object, const char* path) {
  const typename Json::json_pointer pointer(path);
  return object.contains(pointer) ? object.at(pointer) : Json();
}

// A model sees and writes fields in the client's order.
ordered_json ReadInOrder(JsonFields& fields, std::string_view body, const char* name) {
  if (fields.Any(name) == nullptr) return {};
  if (const auto read = ParseInOrder(body, name)) return read->at(name);
  fields.Refuse(name, fmt::format("nests over {} deep, or has an object of over {} fields",
                                  kMostOrderedDepth, kMostOrderedFields));
  return {};
}

void ReadTools(JsonFields& fields, const ordered_json& tools, ChatRequest& request) {
  for (const ordered_json& tool : tools) {
    const ordered_json name = FieldAt(tool, "/function/name");
    if (!tools.is_array() || !name.is_string()) {
      return fields.Refuse("tools", "must be a list of functions, each with a name");
    }
    request.callable.push_back(name);
    request.prefill.mutable_prompt()->mutable_chat()->add_tools(tool.dump());
  }
}

void ReadToolChoice(JsonFields& fields, ChatRequest& request) {
  const json* choice = fields.Any("tool_choice");
  if (choice == nullptr || *choice == "auto") return;
  v1::Chat& chat = *request.prefill.mutable_prompt()->mutable_chat();
  if (*choice == "none") {
    request.callable.clear();
    return chat.clear_tools();
  }
  if (*choice != "required") {
    const json name = FieldAt(*choice, "/function/name");
    if (!name.is_string()) {
      return fields.Refuse("tool_choice", "must be auto, none, required or a function");
    }
    std::erase_if(request.callable, [&](const std::string& tool) { return name != tool; });
  }
  if (request.callable.empty())
    fields.Refuse("tool_choice", "asks for a tool that is not in tools");
  chat.set_opens_call(true);
}

void ReadResponseFormat(JsonFields& fields, const ordered_json& format,
                        const ChatAbilities& abilities, ChatRequest& request) {
  const ordered_json type = FieldAt(format, "/type");
  if (format.is_null() || type == "text") return;
  request.schema = type == "json_object"   ? ordered_json{{"type", "object"}}
                   : type == "json_schema" ? FieldAt(format, "/json_schema/schema")
                                           : ordered_json();
  const auto refuse = [&](const char* reason) { fields.Refuse("response_format", reason); };
  if (!request.schema->is_object())
    refuse("must be text, json_object, or json_schema with a schema");
  if (type == "json_schema" && !abilities.outside_engine) {
    refuse("may be json_schema only for a worker with --engine");
  }
  if (!request.callable.empty() && !request.forces_call()) {
    refuse("would rule out tool calls: set tool_choice to none, or leave it out");
  }
}

}  // namespace

void ReadFormatFields(JsonFields& fields, std::string_view body, const ChatAbilities& abilities,
                      ChatRequest& request) {
  const ordered_json tools = ReadInOrder(fields, body, "tools");
  ReadTools(fields, tools, request);
  ReadToolChoice(fields, request);
  request.parallel_calls = fields.Switch("parallel_tool_calls").value_or(true);
  ReadResponseFormat(fields, ReadInOrder(fields, body, "response_format"), abilities, request);
  if (request.callable.empty() || (request.forces_call() && abilities.outside_engine)) return;
  for (size_t i = 0; tools.is_array() && i < tools.size(); ++i) {
    if (FieldAt(tools[i], "/function/strict") == true) {
      fields.Refuse(fmt::format("tools[{}].function.strict", i),
                    "is honoured only for a forced call, by a worker with --engine");
    }
  }
}

ordered_json CallSchema(const ChatRequest& request, const std::string& arguments_key) {
  ordered_json schema;
  for (const std::string& text : request.prefill.prompt().chat().tools()) {
    const ordered_json function = ordered_json::parse(text).at("function");
    if (std::ranges::count(request.callable, function.at("name").get<std::string>()) == 0) continue;
    ordered_json arguments = function.value("parameters", ordered_json());
    if (!arguments.is_object()) arguments = ordered_json::object();
    arguments["type"] = "object";
    // References start at the root.
    for (const char* name : {"$defs", "definitions"}) {
      if (arguments.value(name, ordered_json()).is_object()) schema[name].update(arguments[name]);
      arguments.erase(name);
    }
    schema["anyOf"].push_back(
        {{"type", "object"},
         {"properties", {{"name", {{"const", function.at("name")}}}, {arguments_key, arguments}}},
         {"required", ordered_json::array({"name", arguments_key})},
         {"additionalProperties", false}});
  }
  return schema;
}

}  // namespace memshift
