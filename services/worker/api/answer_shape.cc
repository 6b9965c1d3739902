#include "services/worker/api/answer_shape.h"

#include <algorithm>

#include "base/status.h"
#include "core/text/chat/json_schema.h"

namespace memshift {
namespace {

constexpr size_t kMostTools = 512;
constexpr size_t kMostToolSchemaBytes = 4 * kMostSchemaBytes;  // of all that a grammar is made of

std::string FunctionName(JsonFields& tool) {
  std::string name;
  tool.IgnoreOthers();
  if (!tool.Object("function", [&](JsonFields& function) { name = FunctionName(function); })) {
    name = tool.NeededText("name");
  }
  return name;
}

}  // namespace

void AnswerShape::AddTool(const OrderedJson& definition, JsonFields& function,
                          std::string_view schema_name) {
  function.IgnoreOthers();
  const OrderedJson* schema = function.Any(schema_name);
  if (schema != nullptr && !schema->is_object())
    function.Refuse(schema_name, "must be a JSON schema");
  if (offered_.size() == kMostTools) {
    function.Fail(FieldError("tools", fmt::format("has over {} tools", kMostTools)));
  }
  // A function with no parameters takes none.
  const OrderedJson none{{"properties", OrderedJson::object()}};
  offered_.push_back({{function.NeededText("name"), schema != nullptr ? *schema : none,
                       function.Switch("strict").value_or(false)},
                      DumpInOrder(definition),
                      function.Place(schema_name)});
}

void AnswerShape::AddFlatTool(JsonFields& tool, std::string_view schema_name) {
  OrderedJson function{{"name", FieldOf(tool.json(), "name")}};
  if (const auto description = tool.Text("description")) function["description"] = *description;
  if (const OrderedJson* schema = tool.Any(schema_name)) function["parameters"] = *schema;
  AddTool({{"type", "function"}, {"function", std::move(function)}}, tool, schema_name);
}

void AnswerShape::ReadOpenAiChoice(JsonFields& fields) {
  parallel = fields.Switch("parallel_tool_calls").value_or(true);
  const auto read_allowed = [&](JsonFields& list) {
    choice = list.Text("mode").value_or("auto");
    allowed.emplace();
    list.Objects("tools", [&](JsonFields& tool) { allowed->push_back(FunctionName(tool)); });
  };
  const OrderedJson* given = fields.Any("tool_choice");
  if (given != nullptr && given->is_string()) {
    choice = *given;
  } else {
    fields.Object("tool_choice", [&](JsonFields& object) {
      if (object.Text("type") != "allowed_tools") {
        choice = "required";
        allowed = {{FunctionName(object)}};
      } else if (!object.Object("allowed_tools", read_allowed)) {
        read_allowed(object);
      }
    });
  }
  if (choice != "auto" && choice != "none" && choice != "required") {
    fields.Refuse("tool_choice", "must be auto, none, required, a function or allowed_tools");
  }
}

void AnswerShape::ReadFormat(JsonFields& format) {
  const std::string type = format.Text("type").value_or("");
  const auto read = [&](JsonFields& holder) {
    holder.Ignore({"name", "description", "strict", "title"});
    ReadSchema(holder, "schema");
  };
  if (type != "json_object" && type != "json_schema") {
    if (type != "text") format.Refuse("type", "must be text, json_object or json_schema");
    return;
  }
  if (!format.Object("json_schema", read)) read(format);
  if (text_) return;
  if (type == "json_schema") format.Refuse("schema", "is missing");
  SetText(format, "type", GrammarOfSchema({{"type", "object"}}));
}

void AnswerShape::ReadGuides(JsonFields& fields) {
  ReadGuide(fields, "guided_json", "guided_regex", "guided_choice");
  fields.Object("structured_outputs", [&](JsonFields& guide) {
    ReadGuide(guide, "json", "regex", "choice");
    if (guide.Switch("json_object") == true)
      SetText(guide, "json_object", GrammarOfSchema({{"type", "object"}}));
  });
}

void AnswerShape::ReadGuide(JsonFields& fields, const char* json, const char* regex,
                            const char* choices) {
  ReadSchema(fields, json);
  if (const auto pattern = fields.Text(regex)) SetText(fields, regex, GrammarOfPattern(*pattern));
  const OrderedJson* list = fields.Any(choices);
  if (list == nullptr) return;
  const auto is_text = [](const OrderedJson& item) {
    return item.is_string() && !IsEmptyString(item);
  };
  if (!list->is_array() || list->empty() || !std::all_of(list->begin(), list->end(), is_text) ||
      DumpInOrder(*list).size() > kMostSchemaBytes) {
    return fields.Refuse(
        choices, fmt::format("must be a list of texts, of up to {} bytes", kMostSchemaBytes));
  }
  SetText(fields, choices, absl::StatusOr<OrderedJson>(absl::in_place, GrammarOfChoices(*list)));
}

void AnswerShape::ReadSchema(JsonFields& fields, std::string_view name) {
  const OrderedJson* schema = fields.Any(name);
  if (schema == nullptr || !fields.ok()) return;
  SetText(fields, name, GrammarOfSchema(schema->is_string() ? JsonOrText(*schema) : *schema));
}

void AnswerShape::SetText(JsonFields& fields, std::string_view name,
                          absl::StatusOr<OrderedJson> grammar) {
  if (text_) fields.Refuse(name, "is a second format for the answer");
  if (!grammar.ok()) return fields.Refuse(name, Message(grammar.status()));
  text_ = *std::move(grammar);
}

void AnswerShape::Apply(JsonFields& fields, const AnswerFormat& format, ChatRequest& request) {
  if (!fields.ok()) return;
  request.rules.text = std::move(text_);
  if (choice != "none") ApplyTools(fields, format.calls, request);
  if (request.is_plain()) return;

  v1::Chat& chat = request.chat();
  if (chat.messages().empty()) return;
  const v1::ChatMessage& last = *chat.messages().rbegin();
  const bool is_open = last.role() == "assistant" && last.tool_calls().empty();
  const bool is_prescribed = request.rules.must_call || request.rules.text;
  if (continues == true && (!is_open || is_prescribed)) {
    fields.Refuse(
        "continue_final_message",
        "needs a last message that is the assistant's text, and no format or forced call");
  }
  chat.set_continues(is_open && continues.value_or(!is_prescribed));
  // A model that may think first is led to its call by the grammar alone.
  chat.set_opens_call(request.rules.must_call && !format.thinks);
}

// Calls are left free unless something is asked of them, since a grammar costs an engine time.
void AnswerShape::ApplyTools(JsonFields& fields, const CallFormat& format, ChatRequest& request) {
  std::vector<const Offered*> callable;
  for (const Offered& offered : offered_) {
    request.chat().add_tools(offered.definition);
    if (!allowed || std::ranges::count(*allowed, offered.tool.name) > 0)
      callable.push_back(&offered);
  }
  AnswerRules& rules = request.rules;
  rules.must_call = choice == "required";
  request.one_call = rules.must_call || !parallel;
  const auto is_offered = [&](const std::string& name) {
    return std::ranges::any_of(callable,
                               [&](const Offered* one) { return one->tool.name == name; });
  };
  if ((rules.must_call && callable.empty()) ||
      (allowed && !std::ranges::all_of(*allowed, is_offered))) {
    return fields.Refuse("tool_choice", "asks for a tool that is not in tools");
  }
  const bool is_held =
      rules.must_call || rules.text || callable.size() < offered_.size() ||
      std::ranges::any_of(callable, [](const Offered* one) { return one->tool.strict; });
  size_t bytes = 0;
  for (const Offered* one : callable) {
    request.callable.push_back(one->tool);
    if (!is_held) continue;
    absl::StatusOr<OrderedJson> call = GrammarOfCall(format, one->tool);
    if (!call.ok()) return fields.Fail(FieldError(one->place, Message(call.status())));
    bytes += DumpInOrder(rules.calls.emplace_back(*std::move(call))).size();
    if (bytes > kMostToolSchemaBytes) {
      return fields.Refuse(
          "tools", fmt::format("has schemas of over {} bytes in all", kMostToolSchemaBytes));
    }
  }
}

}  // namespace memshift
