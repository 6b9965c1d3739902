#include "core/text/chat/answer_format.h"

#include <algorithm>

namespace memshift {
namespace {

CallFormat DeepSeekMarkup(const std::string& name, const std::string& list) {
  return {.name = name,
          .list_open = "<｜DSML｜" + list + ">\n",
          .call_open = "<｜DSML｜invoke name=\"",
          .name_close = "\">\n",
          .key_open = "<｜DSML｜parameter name=\"",
          .key_close = "\">",
          .value_close = "</｜DSML｜parameter>",
          .call_close = "</｜DSML｜invoke>",
          .separator = "\n",
          .list_close = "\n</｜DSML｜" + list + ">",
          .style = "deepseek_xml"};
}

}  // namespace

std::span<const CallFormat> CallFormat::All() {
  static const std::vector<CallFormat> kAll{
      {.name = "qwen",
       .call_open = "<tool_call>\n",
       .call_close = "\n</tool_call>",
       .separator = "\n"},
      {.name = "qwen-coder",
       .call_open = "<tool_call>\n<function=",
       .name_close = ">\n",
       .key_open = "<parameter=",
       .key_close = ">\n",
       .value_close = "\n</parameter>",
       .call_close = "</function>\n</tool_call>",
       .separator = "\n",
       .style = "qwen_xml"},
      {.name = "glm",
       .call_open = "<tool_call>",
       .name_close = "\n",
       .key_open = "<arg_key>",
       .key_close = "</arg_key>\n<arg_value>",
       .value_close = "</arg_value>",
       .call_close = "</tool_call>",
       .separator = "\n",
       .style = "glm_xml"},
      {.name = "mistral-list", .list_open = "[TOOL_CALLS][", .separator = ", ", .list_close = "]"},
      {.name = "mistral",
       .call_open = "[TOOL_CALLS]",
       .name_close = "[ARGS]",
       .id_open = "[CALL_ID]"},
      {.name = "deepseek-r1",
       .list_open = "<｜tool▁calls▁begin｜>",
       .call_open = "<｜tool▁call▁begin｜>function<｜tool▁sep｜>",
       .name_close = "\n```json\n",
       .call_close = "\n```<｜tool▁call▁end｜>",
       .separator = "\n",
       .list_close = "<｜tool▁calls▁end｜>"},
      {.name = "deepseek-v3.1",
       .list_open = "<｜tool▁calls▁begin｜>",
       .call_open = "<｜tool▁call▁begin｜>",
       .name_close = "<｜tool▁sep｜>",
       .call_close = "<｜tool▁call▁end｜>",
       .list_close = "<｜tool▁calls▁end｜>"},
      DeepSeekMarkup("deepseek-v3.2", "function_calls"),
      DeepSeekMarkup("deepseek-v4", "tool_calls"),
      {.name = "granite-3", .list_open = "<|tool_call|>[", .separator = ", ", .list_close = "]"},
      {.name = "gpt-oss",
       .call_open = "<|channel|>commentary " + std::string(kRecipient),
       .name_close = " <|constrain|>json" + std::string(kHeaderEnd),
       .has_channels = true},
      {.name = "llama", .separator = "; ", .arguments_key = "parameters"}};
  return kAll;
}

const CallFormat& CallFormat::Named(std::string_view name) {
  return *std::ranges::find(All(), name, &CallFormat::name);
}

std::string CallFormat::trigger() const {
  const std::string all = opening();
  return all.substr(0, all.find_first_of(">]") + 1);
}

AnswerStart AnswerFormat::StartAfter(std::string_view tail, bool continues) const {
  tail = tail.substr(0, tail.find_last_not_of(kBlanks) + 1);
  if (tail.ends_with(thought_open)) return AnswerStart::kInThought;
  if (continues) return AnswerStart::kInText;
  return !calls.has_channels && tail.ends_with(thought_close) ? AnswerStart::kAfterThought
                                                              : AnswerStart::kFree;
}

std::vector<std::string> AnswerFormat::Markers() const {
  return {calls.opening(),   calls.name_close, calls.key_open,   calls.key_close,
          calls.value_close, calls.call_close, calls.list_close, calls.id_open,
          thought_open,      thought_close,    text_open};
}

}  // namespace memshift
