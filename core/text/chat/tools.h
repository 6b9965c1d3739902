// Tools, calls and results as a chat template sees them.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace memshift {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  // JSON, or else taken as text
};

// How a model writes its calls: as JSON objects of a name and arguments, with these around them.
struct CallFormat {
  // By what a template's source spells. One that knows no tools gets Qwen2.5's.
  static CallFormat OfTemplate(std::string_view source);

  // Announces a call anywhere in an answer. Without one, calls are the start of an answer.
  std::string marker;
  std::string end_marker;
  std::string opening;  // all that precedes the first object
  std::string arguments_key = "arguments";
  std::string id_prefix = "call_";  // before nine letters and digits
};

bool TemplateKnowsTools(std::string_view source);

// A client's JSON, or its text if that is not JSON.
nlohmann::ordered_json JsonOrText(const std::string& text);

// As OpenAI's messages hold a call, but with the arguments parsed.
nlohmann::ordered_json CallToJson(const ToolCall& call);

// For a template that knows no tools: the messages with the tools, calls and results written into
// their content, in Qwen2.5's format.
nlohmann::ordered_json InlineTools(const nlohmann::ordered_json& messages,
                                   const nlohmann::ordered_json& tools);

}  // namespace memshift
