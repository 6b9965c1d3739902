#include "core/text/template/dialect.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "base/sha256.h"
#include "core/text/chat/answer_reader.h"

namespace memshift {
namespace {

constexpr size_t kShortId = 9;

bool IsResult(const OrderedJson& message) { return message["role"] == Trusted("tool"); }

void AppendLine(OrderedJson& message, const std::string& text) {
  std::string& content = message["content"].get_ref<std::string&>();
  content += (content.empty() ? "" : Trusted("\n")) + text;
}

std::string ShortId(const std::string& id) {
  if (id.size() == kShortId && std::ranges::all_of(id, absl::ascii_isalnum)) return id;
  return FieldHasher().Add(id).FinishHex().substr(0, kShortId);
}

// Each call gets a message of its own, which its result follows.
OrderedJson OneCallAtATime(OrderedJson messages) {
  OrderedJson split = OrderedJson::array();
  for (size_t next = 0; next < messages.size();) {
    OrderedJson message = std::move(messages[next++]);
    const OrderedJson calls = FieldOf(message, "tool_calls");
    if (calls.size() < 2) {
      split.push_back(std::move(message));
      continue;
    }
    std::multimap<std::string, size_t> results;
    const size_t first = next;
    for (; next < messages.size() && IsResult(messages[next]); ++next) {
      results.emplace(messages[next].value("tool_call_id", ""), next);
    }
    for (const OrderedJson& call : calls) {
      message["tool_calls"] = OrderedJson::array({call});
      split.push_back(std::exchange(message, {{"role", Trusted("assistant")}, {"content", ""}}));
      const auto result = results.lower_bound(call["id"]);
      if (result == results.end() || call["id"] != result->first) continue;
      split.push_back(std::exchange(messages[results.extract(result).mapped()], nullptr));
    }
    std::copy_if(messages.begin() + first, messages.begin() + next, std::back_inserter(split),
                 [](const OrderedJson& left) { return !left.is_null(); });
  }
  return split;
}

}  // namespace

OrderedJson JsonOrText(const std::string& text) {
  return ParseInOrder(text).value_or(OrderedJson(text));
}

OrderedJson CallToJson(const ToolCall& call) {
  return {{"id", call.id},
          {"type", Trusted("function")},
          {"function", {{"name", call.name}, {"arguments", JsonOrText(call.arguments)}}}};
}

class Dialect::Learner {
 public:
  Learner(const JinjaTemplate& chat_template, std::string_view source, const OrderedJson& variables)
      : template_(chat_template), source_(source), variables_(variables) {}

  Dialect Learn() {
    own_.renders_tools_ = own_.renders_results_ = true;
    own_.renders_tools_ = Has(Render({}), kAbout);
    own_.takes_whole_tools_ = own_.renders_tools_ && Render({}, /*bare_tool=*/true).empty();
    LearnCalls();
    if (own_.renders_calls_) {
      own_.takes_short_ids_ = Render({"call_0123456789abcdef"}).empty();
      const std::string two = Render({"probe0001", "probe0002"});
      own_.takes_one_call_ = !Has(two, "valueprobe0001") || !Has(two, "valueprobe0002");
    }
    own_.renders_results_ = own_.renders_results_ && Has(Render({"probe0001"}), kResult);
    // One that knows no tools and prints any role would show the model one that it has never seen.
    if (!own_.renders_tools_ && !own_.renders_calls_ && PrintsAnyRole())
      own_.renders_results_ = false;
    AnswerFormat& format = own_.format_;
    if (own_.takes_short_ids_) format.id_prefix = "";
    if (format.calls.has_channels) {
      format.thought_open = "<|channel|>analysis" + std::string(kHeaderEnd);
      format.thought_close = std::string(kMessageEnd) + "<|start|>assistant";
      format.text_open = "<|channel|>final" + std::string(kHeaderEnd);
    } else if (Has(source_, "[THINK]")) {
      format.thought_open = "[THINK]";
      format.thought_close = "[/THINK]";
    }
    format.thinks = format.calls.has_channels || Has(source_, format.thought_close);
    return own_;
  }

 private:
  static constexpr char kQuestion[] = "probe question";
  static constexpr char kAbout[] = "probe description";
  static constexpr char kResult[] = "probe result";

  static bool Has(std::string_view text, std::string_view part) {
    return text.find(part) != text.npos;
  }

  bool PrintsAnyRole() const {
    const auto render = [&](const char* role) {
      OrderedJson variables = variables_;
      variables["messages"] = OrderedJson::array({{{"role", role}, {"content", kResult}}});
      return absl::StrReplaceAll(template_.Render(variables).value_or(MixedText()).bytes,
                                 {{role, "tool"}});
    };
    return render("tool") == render("probe_role");
  }

  void LearnCalls() {
    own_.renders_calls_ = true;
    bool shows_calls = false;
    for (const bool no_text : {false, true}) {
      for (const bool as_text : {false, true}) {
        own_.takes_no_text_ = no_text;
        own_.takes_arguments_as_text_ = as_text;
        const std::string text = Render({"probe0001"});
        shows_calls |= Has(text, "valueprobe0001");
        for (const CallFormat& format : CallFormat::All()) {
          own_.format_.calls = format;
          if (Reads(text.substr(std::min(text.rfind(kQuestion), text.size())))) return;
        }
      }
    }
    own_.renders_calls_ = own_.takes_no_text_ = own_.takes_arguments_as_text_ = false;
    // Calls that cannot be read are of no use, so such a model is taught a format that can.
    if (shows_calls) own_.renders_tools_ = own_.renders_results_ = false;
    const CallFormat& granite = CallFormat::Named("granite-3");
    const bool is_granite = own_.renders_tools_ && Has(Render({}), granite.trigger());
    own_.format_.calls = is_granite ? granite : CallFormat::All().front();
  }

  // Whether the probe's call is found in the rendered text, in the format that is being tried.
  bool Reads(std::string_view text) const {
    const CallFormat& calls = own_.format_.calls;
    if (calls.trigger().empty()) {
      if (!Has(text, '"' + calls.arguments_key + '"')) return false;
      text.remove_prefix(std::min(text.find('{'), text.size()));
    }
    const Tool tool{"probe_tool", parameters_};
    AnswerReader reader(own_.format_, {.tools = {&tool, 1}, .one_call = true});
    reader.Push(text);
    return reader.is_done() && reader.blocks().back().text == R"({"field":"valueprobe0001"})";
  }

  // A question, a message with calls of these ids, and their results. Empty if it is refused.
  std::string Render(const std::vector<std::string>& ids, bool bare_tool = false) const {
    OrderedJson messages =
        OrderedJson::array({{{"role", Trusted("user")}, {"content", kQuestion}}});
    if (!ids.empty()) messages.push_back({{"role", Trusted("assistant")}, {"content", ""}});
    for (const std::string& id : ids) {
      messages[1]["tool_calls"].push_back(
          CallToJson({id, "probe_tool", R"({"field": "value)" + id + "\"}"}));
      messages.push_back({{"role", Trusted("tool")}, {"content", kResult}, {"tool_call_id", id}});
    }
    OrderedJson tool{
        {"type", "function"},
        {"function",
         {{"name", "probe_tool"}, {"description", kAbout}, {"parameters", parameters_}}}};
    if (bare_tool) tool["function"] = {{"name", "probe_tool"}};
    OrderedJson variables = variables_;
    own_.Write(std::move(messages), OrderedJson::array({tool}), variables);
    return template_.Render(variables).value_or(MixedText()).bytes;
  }

  const JinjaTemplate& template_;
  const std::string_view source_;
  const OrderedJson& variables_;
  const OrderedJson parameters_ = OrderedJson::parse(
      R"({"type": "object", "required": ["field"],
          "properties": {"field": {"type": "string", "description": "A field."}}})");
  Dialect own_;
};

Dialect Dialect::Learn(const JinjaTemplate& chat_template, std::string_view source,
                       const OrderedJson& variables) {
  return Learner(chat_template, source, variables).Learn();
}

void Dialect::Write(OrderedJson messages, const OrderedJson& tools, OrderedJson& variables) const {
  if (takes_one_call_) messages = OneCallAtATime(std::move(messages));
  OrderedJson& written = variables["messages"] = OrderedJson::array();
  bool after_result = false;
  for (OrderedJson& message : messages) {
    const bool is_result = IsResult(message);
    if (is_result && !renders_results_) {
      if (!after_result) written.push_back({{"role", Trusted("user")}, {"content", ""}});
      AppendLine(written.back(), Trusted("<tool_response>\n") +
                                     message["content"].get<std::string>() +
                                     Trusted("\n</tool_response>"));
    } else {
      renders_calls_ ? AdaptCalls(message) : WriteCallsAsText(message);
      written.push_back(std::move(message));
    }
    after_result = is_result;
  }
  if (tools.empty()) return;
  if (renders_tools_) {
    for (OrderedJson& tool : variables["tools"] = tools) {
      if (!takes_whole_tools_ || !FieldOf(tool, "function").is_object()) continue;
      tool["function"].emplace("description", "");
      tool["function"].emplace(
          "parameters", OrderedJson{{"type", "object"}, {"properties", OrderedJson::object()}});
    }
  } else if (written[0]["role"] == Trusted("system")) {
    written[0]["content"].get_ref<std::string&>() += Trusted("\n\n") + DescribeTools(tools);
  } else {
    written.insert(written.begin(),
                   OrderedJson{{"role", Trusted("system")}, {"content", DescribeTools(tools)}});
  }
}

void Dialect::AdaptCalls(OrderedJson& message) const {
  if (takes_short_ids_ && IsResult(message))
    message["tool_call_id"] = ShortId(message.value("tool_call_id", ""));
  if (!message.contains("tool_calls")) return;
  for (OrderedJson& call : message["tool_calls"]) {
    if (takes_short_ids_) call["id"] = ShortId(call["id"]);
    OrderedJson& arguments = call["function"]["arguments"];
    if (takes_arguments_as_text_ && !arguments.is_string()) arguments = ToJsonText(arguments);
    // Where arguments are written one by one, a template fails on any that are no object.
    if (format_.calls.writes_pairs() && !takes_arguments_as_text_ && !arguments.is_object()) {
      arguments = OrderedJson{{"arguments", arguments}};
    }
  }
  if (takes_no_text_) message["content"] = nullptr;
  // gpt-oss takes a thought by another name, and not beside text.
  if (format_.calls.has_channels && IsEmptyString(message["content"]) &&
      message.contains("reasoning_content")) {
    message["thinking"] = OrderedJson(message["reasoning_content"]);
  }
}

void Dialect::WriteCallsAsText(OrderedJson& message) const {
  if (!message.contains("tool_calls")) return;
  const CallFormat& calls = format_.calls;
  std::string text;
  for (const OrderedJson& call : message["tool_calls"]) {
    text +=
        Trusted(text.empty() ? calls.list_open : calls.separator) +
        WriteCall(ToJsonText(call["function"]["name"]), ToJsonText(call["function"]["arguments"]));
  }
  message.erase("tool_calls");
  AppendLine(message, text + Trusted(calls.list_close));
}

// `name` is quoted if the format writes objects.
std::string Dialect::WriteCall(const std::string& name, const std::string& arguments) const {
  const CallFormat& calls = format_.calls;
  if (!calls.writes_objects()) {
    return Trusted(calls.call_open) + name + Trusted(calls.name_close) + arguments +
           Trusted(calls.call_close);
  }
  return Trusted(calls.call_open + R"({"name": )") + name +
         Trusted(", \"" + calls.arguments_key + "\": ") + arguments +
         Trusted("}" + calls.call_close);
}

// For the first format, this is what Qwen2.5's template writes, which small models know best.
std::string Dialect::DescribeTools(const OrderedJson& tools) const {
  const CallFormat& calls = format_.calls;
  std::string text = Trusted(
      "# Tools\n\nYou may call one or more functions to assist with the user query.\n\nYou are "
      "provided with function signatures within <tools></tools> XML tags:\n<tools>");
  for (const OrderedJson& tool : tools) text += Trusted("\n") + ToJsonText(tool);
  const std::string arguments = calls.writes_pairs()
                                    ? Trusted(calls.key_open + "<argument-name>" + calls.key_close +
                                              "<value>" + calls.value_close)
                                    : "<args-json-object>";
  return text +
         Trusted(calls.name == CallFormat::All().front().name
                     ? "\n</tools>\n\nFor each function call, return a json object with function "
                       "name and arguments within <tool_call></tool_call> XML tags:\n"
                     : "\n</tools>\n\nWrite each function call in exactly this form:\n" +
                           calls.list_open) +
         WriteCall("<function-name>", arguments) + Trusted(calls.list_close);
}

}  // namespace memshift
