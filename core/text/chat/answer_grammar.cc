#include "core/text/chat/answer_grammar.h"

#include "absl/strings/str_replace.h"
#include "base/status.h"
#include "core/text/chat/grammar.h"
#include "core/text/chat/json_schema.h"

namespace memshift {
namespace {

// A model that cannot go on would otherwise write blanks for ever. Text may be indented.
constexpr int kMostBlanks = 32;
constexpr int kMostBlanksInCall = 1;

OrderedJson Exactly(const std::string& text) { return {{"type", "const_string"}, {"value", text}}; }

OrderedJson TextWithout(const std::string& marker) {
  return {{"type", "any_text"}, {"excludes", OrderedJson::array({marker})}};
}

OrderedJson Written(const std::string& rule) {
  return {{"type", "grammar"}, {"grammar", "root ::= " + rule}};
}

OrderedJson Combined(const char* type, std::vector<OrderedJson> parts) {
  std::erase(parts, Exactly(""));
  if (parts.size() < 2) return parts.empty() ? Written(R"("")") : parts[0];
  return {{"type", type}, {"elements", std::move(parts)}};
}
OrderedJson InTurn(std::vector<OrderedJson> parts) {
  return Combined("sequence", std::move(parts));
}
OrderedJson OneOf(std::vector<OrderedJson> parts) { return Combined("or", std::move(parts)); }
OrderedJson Perhaps(OrderedJson part) {
  return {{"type", "optional"}, {"content", std::move(part)}};
}
OrderedJson Repeated(OrderedJson part) { return {{"type", "star"}, {"content", std::move(part)}}; }
OrderedJson FewBlanks() { return Written(R"([ \n]{0,2})"); }

std::string TagOf(const OrderedJson& format) {
  return DumpInOrder({{"type", "structural_tag"}, {"format", format}});
}

absl::StatusOr<OrderedJson> Checked(OrderedJson part, bool strict) {
  ASSIGN_OR_RETURN(std::string rules, PrintGrammar(TagOf(part), strict));
  // The library lets a string of bounded length hold a tab, which is no JSON.
  if (absl::StrReplaceAll({{R"([^\"\\\r\n])", R"([^\"\\\0-\x1f])"}}, &rules) > 0) {
    part = {{"type", "grammar"}, {"grammar", std::move(rules)}};
  }
  return absl::StatusOr<OrderedJson>(absl::in_place, std::move(part));
}

absl::StatusOr<OrderedJson> ValueGrammar(const OrderedJson& schema, const std::string& style,
                                         int blanks, bool strict) {
  ASSIGN_OR_RETURN(OrderedJson held, SchemaForGrammar(schema, strict));
  return Checked({{"type", "json_schema"},
                  {"json_schema", std::move(held)},
                  {"style", style},
                  {"max_whitespace_cnt", blanks}},
                 strict);
}

OrderedJson CallList(const CallFormat& format, AnswerStart start, const AnswerRules& rules) {
  const OrderedJson call = OneOf(rules.calls);
  OrderedJson first =
      start == AnswerStart::kInCall ? call : InTurn({Exactly(format.opening()), call});
  // A forced answer ends with its one call, and a message of gpt-oss has no other.
  if (rules.must_call || format.has_channels) return first;
  return InTurn({first, Repeated(InTurn({Exactly(format.separator + format.call_open), call})),
                 Exactly(format.list_close), FewBlanks()});
}

OrderedJson AfterThought(const AnswerFormat& format, AnswerStart start, const AnswerRules& rules) {
  const OrderedJson text_open = Exactly(start == AnswerStart::kInText ? "" : format.text_open);
  if (rules.calls.empty()) return InTurn({text_open, *rules.text});
  OrderedJson calls = CallList(format.calls, start, rules);
  if (rules.must_call) return calls;
  if (rules.text) return OneOf({calls, InTurn({text_open, *rules.text})});
  if (format.calls.has_channels)
    return OneOf({calls, InTurn({text_open, TextWithout(std::string(kMessageEnd))})});
  const std::string trigger = format.calls.trigger();
  if (!trigger.empty()) return InTurn({TextWithout(trigger), Perhaps(calls)});
  return OneOf(
      {calls, InTurn({Written(R"([ \n]{0,2} [^{ \n\t\r])"), TextWithout(format.thought_close)})});
}

}  // namespace

absl::StatusOr<OrderedJson> GrammarOfSchema(const OrderedJson& schema) {
  return ValueGrammar(schema, "json", kMostBlanks, /*strict=*/true);
}

absl::StatusOr<OrderedJson> GrammarOfPattern(const std::string& pattern) {
  RETURN_IF_ERROR(CheckPattern(pattern));
  return Checked({{"type", "regex"}, {"pattern", pattern}}, /*strict=*/true);
}

OrderedJson GrammarOfChoices(const std::vector<std::string>& choices) {
  std::vector<OrderedJson> parts(choices.size());
  std::ranges::transform(choices, parts.begin(), Exactly);
  return OneOf(std::move(parts));
}

absl::StatusOr<OrderedJson> GrammarOfCall(const CallFormat& format, const Tool& tool) {
  OrderedJson schema = tool.parameters;
  schema["type"] = "object";
  auto arguments = ValueGrammar(schema, format.style, kMostBlanksInCall, tool.strict);
  if (!arguments.ok() && !tool.strict)
    arguments = ValueGrammar({{"type", "object"}}, format.style, kMostBlanksInCall, false);
  RETURN_IF_ERROR(arguments.status());
  const std::string head =
      format.writes_objects()
          ? fmt::format(R"({{"name": {}, "{}": )", DumpInOrder(tool.name), format.arguments_key)
          : tool.name + format.name_close;
  return absl::StatusOr<OrderedJson>(
      absl::in_place, InTurn({Exactly(head), *arguments,
                              Exactly((format.writes_objects() ? "}" : "") + format.call_close)}));
}

std::string AnswerGrammar(const AnswerFormat& format, AnswerStart start, const AnswerRules& rules) {
  const OrderedJson body = AfterThought(format, start, rules);
  const std::string end(format.calls.has_channels ? kMessageEnd : format.thought_close);
  const OrderedJson rest_of_thought =
      InTurn({TextWithout(end), Exactly(format.thought_close), FewBlanks()});
  if (start == AnswerStart::kInThought) return TagOf(InTurn({rest_of_thought, body}));
  if (start != AnswerStart::kFree || !format.thinks) return TagOf(body);
  return TagOf(InTurn(
      {FewBlanks(), Perhaps(InTurn({Exactly(format.thought_open), rest_of_thought})), body}));
}

}  // namespace memshift
