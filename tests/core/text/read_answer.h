#pragma once

#include <gmock/gmock.h>

#include "core/text/chat/answer_reader.h"

namespace memshift {

inline const std::vector<Tool>& TwoTools() {
  static const std::vector<Tool> kTools{
      {"f", OrderedJson::parse(R"({"type": "object", "required": ["s", "n"], "properties": {
         "s": {"type": "string", "maxLength": 6}, "n": {"type": "integer", "minimum": 1, "maximum": 99}}})"),
       true},
      {"g", OrderedJson::parse(R"({"type": "object", "properties": {
         "any": {"type": ["string", "null"]}, "flag": {"type": "boolean"}}})"),
       true}};
  return kTools;
}

inline AnswerFormat FormatNamed(std::string_view name) {
  AnswerFormat format{.calls = CallFormat::Named(name), .thinks = true};
  if (format.calls.has_channels) {
    format.thought_open = "<|channel|>analysis<|message|>";
    format.thought_close = "<|end|><|start|>assistant";
    format.text_open = "<|channel|>final<|message|>";
  }
  return format;
}

// Thoughts as (text), and calls as |name{arguments}. It must not matter how the answer is cut.
inline std::string ReadAnswer(std::string_view format_name, std::string_view answer,
                              AnswerReader::Options options = {}, bool cut = false) {
  const AnswerFormat format = FormatNamed(format_name);
  options.tools = TwoTools();
  std::string first;
  for (const size_t step : {1000, 1, 3}) {
    AnswerReader reader(format, options);
    for (size_t at = 0, end = 0; at < answer.size(); at = end) {
      end = std::min(at + step, answer.size());
      while (end < answer.size() && (answer[end] & 0xC0) == 0x80) ++end;
      reader.Push(answer.substr(at, end - at));
    }
    reader.Finish(cut);
    std::string shown;
    for (const AnswerBlock& block : Settled(reader.blocks())) {
      shown += block.is_call()                          ? "|" + block.name + block.text
               : block.kind == AnswerBlock::Kind::kText ? block.text
                                                        : "(" + block.text + ")";
    }
    if (step == 1000) first = shown;
    EXPECT_EQ(shown, first) << step;
  }
  return first;
}

}  // namespace memshift
