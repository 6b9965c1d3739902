#include "core/text/chat/tools.h"

#include "core/text/chat/ordered_json.h"
#include "core/text/template/jinja.h"

namespace memshift {
namespace {

using Json = nlohmann::ordered_json;

std::string DescribeTools(const Json& tools) {
  std::string text = Trusted(
      "# Tools\n\nYou may call one or more functions to assist with the user query.\n\nYou are "
      "provided with function signatures within <tools></tools> XML tags:\n<tools>");
  for (const Json& tool : tools) text += Trusted("\n") + ToJsonText(tool);
  return text +
         Trusted(
             "\n</tools>\n\nFor each function call, return a json object with function name and "
             "arguments "
             "within <tool_call></tool_call> XML tags:\n<tool_call>\n{\"name\": <function-name>, "
             "\"arguments\": <args-json-object>}\n</tool_call>");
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

Json JsonOrText(const std::string& text) { return ParseInOrder(text).value_or(Json(text)); }

Json CallToJson(const ToolCall& call) {
  return {{"id", call.id},
          {"type", Trusted("function")},
          {"function", {{"name", call.name}, {"arguments", JsonOrText(call.arguments)}}}};
}

Json InlineTools(const Json& messages, const Json& tools) {
  Json plain = Json::array();
  const auto append = [](Json& message, const std::string& text) {
    std::string& content = message["content"].get_ref<std::string&>();
    content += (content.empty() ? "" : Trusted("\n")) + text;
  };
  bool after_result = false;
  for (const Json& message : messages) {
    const bool is_result = message["role"] == Trusted("tool");
    if (is_result) {
      if (!after_result) plain.push_back({{"role", Trusted("user")}, {"content", ""}});
      append(plain.back(), Trusted("<tool_response>\n") + message["content"].get<std::string>() +
                               Trusted("\n</tool_response>"));
    } else {
      plain.push_back(message);
      plain.back().erase("tool_calls");
      for (const Json& call : message.value("tool_calls", Json::array())) {
        append(plain.back(),
               Trusted("<tool_call>\n") + ToJsonText(call["function"]) + Trusted("\n</tool_call>"));
      }
    }
    after_result = is_result;
  }
  if (tools.empty()) return plain;
  if (plain[0]["role"] == Trusted("system")) {
    plain[0]["content"].get_ref<std::string&>() += Trusted("\n\n") + DescribeTools(tools);
  } else {
    plain.insert(plain.begin(),
                 Json{{"role", Trusted("system")}, {"content", DescribeTools(tools)}});
  }
  return plain;
}

}  // namespace memshift
