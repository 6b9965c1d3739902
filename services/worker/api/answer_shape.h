#pragma once

#include "services/worker/api/request_fields.h"

namespace memshift {

// Gathers what a request says of its answer's shape: the tools, the choice among them, the form of
// the text, and whether it goes on with the last message.
class AnswerShape {
 public:
  // `definition` is as Chat Completions has it, and `function` holds its name and parameters.
  void AddTool(const OrderedJson& definition, JsonFields& function, std::string_view schema_name);
  // The same for a protocol that has the function's fields in the tool itself.
  void AddFlatTool(JsonFields& tool, std::string_view schema_name);

  // Reads `tool_choice` and `parallel_tool_calls`, as either of OpenAI's protocols has them.
  void ReadOpenAiChoice(JsonFields& fields);
  // Reads an object whose `type` is text, json_object or json_schema.
  void ReadFormat(JsonFields& format);
  // Reads vLLM's `structured_outputs`, and the older `guided_` fields.
  void ReadGuides(JsonFields& fields);

  // Call last. `fields` is the body.
  void Apply(JsonFields& fields, const AnswerFormat& format, ChatRequest& request);

  std::string choice = "auto";                      // or "none" or "required"
  std::optional<std::vector<std::string>> allowed;  // Unset, all tools are.
  bool parallel = true;
  // Whether the answer goes on with a last message that is the assistant's. Unset, it does unless
  // its shape is prescribed.
  std::optional<bool> continues;

 private:
  struct Offered {
    Tool tool;
    std::string definition;
    std::string place;  // of its schema
  };

  void SetText(JsonFields& fields, std::string_view name, absl::StatusOr<OrderedJson> grammar);
  void ReadSchema(JsonFields& fields, std::string_view name);
  void ReadGuide(JsonFields& fields, const char* json, const char* regex, const char* choices);
  void ApplyTools(JsonFields& fields, const CallFormat& format, ChatRequest& request);

  std::vector<Offered> offered_;
  std::optional<OrderedJson> text_;
};

}  // namespace memshift
