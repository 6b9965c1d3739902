#include <google/protobuf/text_format.h>

#include <random>

#include "services/worker/stop_filter.h"
#include "tests/services/worker/read_request.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

std::string InOneLine(const google::protobuf::Message& message) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetSingleLineMode(true);
  std::string text;
  EXPECT_TRUE(printer.PrintToString(message, &text));
  return text.substr(0, text.size() - 1);
}

constexpr char kRequest[] = R"({"user": "ana", "max_tokens": 32.0, "temperature": 0, "stop": "x",
  "n": 1, "tools": null, "seed": -7, "messages": [{"role": "developer", "content": "Be brief."},
  {"role": "user", "content": [{"type": "text", "text": "a\u0000b", "memory": {}},
   {"type": "text", "memory": {"id": "home", "space": "team"}}, {"type": "text", "text": "Where?"}]}],
  "memshift": {"mode": "exact", "recompute": 0, "method": "shift"}})";

TEST(ChatRequest, KeepsEveryField) {
  const ChatRequest request = Must(ReadRequest(kRequest));
  EXPECT_EQ(request.max_tokens, 32);
  EXPECT_EQ(request.sampling.temperature, 0);
  EXPECT_EQ(request.sampling.seed, static_cast<uint64_t>(-7));
  EXPECT_THAT(request.stop, testing::ElementsAre("x"));
  EXPECT_EQ(
      InOneLine(request.prefill),
      R"(prompt { user: "ana" chat { messages { role: "system" parts { text: "Be brief." } } )"
      R"(messages { role: "user" parts { text: "a\000b" memory { } } )"
      R"(parts { memory { id: "home" space: "team" } } parts { text: "Where?" } } } } )"
      R"(reuse { mode: MODE_EXACT method: "shift" recompute: 0 })");
}

constexpr char kToolRequest[] =
    R"({"messages": [{"role": "assistant", "content": null, "tool_calls": [
  {"id": "a", "function": {"name": "f", "arguments": "{}"}}]}], "reasoning_effort": "low",
  "tools": [{"type": "function", "function": {"name": "f", "strict": true, "parameters": {
    "type": "object", "required": ["a"], "$defs": {"B": {"enum": [1]}}, "properties": {
      "a": {"anyOf": [{"$ref": "#/$defs/B"}, {"type": "string", "maxLength": 3}]},
      "b": {"items": {"minimum": 1}, "minItems": 2}}}}}],
  "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [{"function": {"name": "f"}}]}},
  "chat_template_kwargs": {"a": 1}, "response_format": {"type": "json_object"}})";
constexpr char kAnthropicRequest[] = R"({"system": [{"type": "text", "text": "Be brief."}],
  "max_tokens": 9, "metadata": {"user_id": "ana"}, "thinking": {"type": "enabled"}, "messages": [
  {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm."},
    {"type": "tool_use", "id": "a", "name": "f", "input": {"z": 89441000301234567891, "a": 1}}]},
  {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "is_error": true,
    "content": [{"type": "text", "memory": {"id": "home"}}]}, {"type": "text", "text": "12"}, {"type": "text", "text": "34"}]}],
  "tools": [{"name": "f", "input_schema": {"type": "object"}}], "tool_choice": {"type": "any"}})";

TEST(ChatRequest, AnthropicsBlocksBecomeTheSameChat) {
  EXPECT_EQ(
      InOneLine(Must(ReadRequest(kAnthropicRequest, {}, MakeAnthropicMessages)).prefill),
      R"(prompt { user: "ana" chat { messages { role: "system" parts { text: "Be brief." } } )"
      R"(messages { role: "assistant" tool_calls { id: "a" name: "f" arguments: )"
      R"("{\"z\":89441000301234567891,\"a\":1}" } reasoning: "Hm." } )"
      R"(messages { role: "tool" parts { text: "Error: " } parts { memory { id: "home" } } tool_call_id: "a" } )"
      R"(messages { role: "user" parts { text: "12\n34" } } )"
      R"(tools: "{\"type\":\"function\",\"function\":{\"name\":\"f\",\"parameters\":{\"type\":\"object\"}}}" )"
      R"(opens_call: true template_variables: "{\"enable_thinking\":true,\"thinking\":true}" } })");
}

TEST(ChatRequest, AnyDamageGivesARequestOrAnInvalidArgument) {
  std::mt19937 random(8);
  const std::vector<std::string> pieces{"null",
                                        "[]",
                                        "{}",
                                        "1e999",
                                        "-1",
                                        "\"\"",
                                        "true",
                                        "\xff",
                                        "\"\\ud83d\"",
                                        "18446744073709551615",
                                        "[[1]]",
                                        ",",
                                        "184467440737095516150"};
  for (const char* whole : {kRequest, kToolRequest, kAnthropicRequest}) {
    int accepted = 0;
    for (int round = 0; round < 5000; ++round) {
      std::string body = whole;
      const size_t start = body.find(": ", random() % body.size());
      if (start == body.npos) continue;
      // Either up to the next comma, or the whole of the value.
      size_t end = body.find_first_of(",}", start);
      while (round % 2 == 0 && end != body.npos &&
             !OrderedJson::accept(body.substr(start + 1, end - start - 1))) {
        end = body.find_first_of(",}", end + 1);
      }
      body.replace(start + 1, end - start - 1, pieces[random() % pieces.size()]);
      const absl::Status status =
          ReadRequest(body, {},
                      whole == kAnthropicRequest ? MakeAnthropicMessages : MakeChatCompletions)
              .status();
      ASSERT_TRUE(status.ok() || absl::IsInvalidArgument(status)) << body;
      accepted += status.ok();
    }
    EXPECT_GT(accepted, 100);
  }
}

TEST(StopFilter, GivesTheTextBeforeTheFirstStopHoweverItIsCut) {
  std::mt19937 random(9);
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 5000; ++round) {
    const std::string stop = word(1 + random() % 5);
    const std::string text = word(random() % 40);
    StopFilter filter({stop});
    std::string shown;
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      shown += filter.Push(text.substr(at, size = random() % 5));
    }
    ASSERT_EQ(shown + filter.Flush(), text.substr(0, text.find(stop)));
    ASSERT_EQ(filter.stopped(), text.find(stop) != text.npos);
  }
}

}  // namespace
}  // namespace memshift
