#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "core/text/chat/call_reader.h"

namespace memshift {
namespace {

// The text, and then each call, as an answer gives them however it is cut.
std::string ReadCalls(const char* source, std::string_view answer, bool opened = false) {
  std::string first;
  for (const size_t step : {1, 3, 1000}) {
    CallReader reader(CallFormat::OfTemplate(source), {"f", "g"}, opened);
    std::string text;
    std::string calls;
    for (size_t at = 0; at < answer.size(); at += step) {
      const CallReader::Found found = reader.Push(answer.substr(at, step));
      text += found.text;
      for (const ToolCall& call : found.calls) calls += "|" + call.name + call.arguments;
    }
    text += reader.Flush() + calls;
    if (step == 1) first = text;
    EXPECT_EQ(text, first);
  }
  return first;
}

TEST(CallReader, ReadsQwensCallsAmongText) {
  EXPECT_EQ(ReadCalls("",
                      "Let me see <t\n<tool_call>\n"
                      R"({"name": "f", "arguments": {"z": "</tool_call>", "a": 9007199254740993}})"
                      "\n</tool_call>\n<tool_call>"
                      R"({"arguments": "{\"b\": 1}", "name": "g"})"
                      "</tool_call>\n"),
            R"(Let me see <t|f{"z":"</tool_call>","a":9007199254740993}|g{"b":1})");
  EXPECT_EQ(ReadCalls("", R"(<tool_call>{"name": "f"}</tool_call> Done.)"), " Done.|f{}");
  EXPECT_EQ(ReadCalls("", "<tool_call>{\"name\": \"f\"}\n</tool_"), "|f{}");
  EXPECT_EQ(ReadCalls("", R"({"name": "g", "arguments": {}})", /*opened=*/true), "|g{}");
}

TEST(CallReader, FindsExactlyTheCallsThatAParserTakes) {
  const std::string whole =
      R"({"a": [1, -0.5e+3, 0, 20E1, true, null, {}, [], "x\n\u00e9\\\"}"], "b": {"c": false}})";
  const std::string_view alphabet = "{}[]\",:\\ 01-+.eEtunx\n";
  std::mt19937 random(3);
  int calls = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text = whole;
    for (int edits = random() % 3; edits > 0; --edits) {
      text.replace(1 + random() % (text.size() - 2), random() % 2, random() % 2,
                   alphabet[random() % alphabet.size()]);
    }
    const auto parsed = nlohmann::ordered_json::parse(text, nullptr, false);
    if (!parsed.is_object()) continue;
    ++calls;
    ASSERT_EQ(ReadCalls("", R"(<tool_call>{"name": "f", "arguments": )" + text + "}"),
              "|f" + parsed.dump());
  }
  EXPECT_GT(calls, 600);
}

TEST(CallReader, ABrokenOrDeepCallHidesNoLaterOne) {
  const std::string deep = R"({"a":)" + std::string(64, '[');
  for (const std::string broken : {R"({"name": "f", )", "{\"name\": \"f\n", deep.c_str()}) {
    EXPECT_THAT(ReadCalls("", "<tool_call>" + broken + R"(<tool_call>{"name": "g"})"),
                testing::EndsWith("|g{}"));
  }
}

TEST(CallReader, ReadsLlamasAndMistralsBareCalls) {
  EXPECT_EQ(ReadCalls("tools", R"({"name": "f", "parameters": {"a": 1}}; {"name": "g"})"),
            R"(|f{"a":1}|g{})");
  EXPECT_EQ(
      ReadCalls("tools [TOOL_CALLS] [", R"( [{"name": "f", "arguments": {}}, {"name": "g"}])"),
      "|f{}|g{}");
  EXPECT_EQ(CallFormat::OfTemplate("tools [TOOL_CALLS] [").opening, "[TOOL_CALLS] [");
}

TEST(CallReader, GivesBackWhatIsNoCallByteForByte) {
  const std::vector<std::string> pieces{"<tool_call>",
                                        "</tool_call>",
                                        "<tool",
                                        "\n",
                                        " ",
                                        "[",
                                        "]",
                                        "{",
                                        "}",
                                        "é",
                                        R"({"name": "h"})",
                                        R"({"name": "f", "arguments": 1})",
                                        R"({"name": 1})",
                                        R"({"name": "f", )"};
  std::mt19937 random(4);
  for (int round = 0; round < 3000; ++round) {
    std::string answer;
    for (int count = random() % 8; count > 0; --count) answer += pieces[random() % pieces.size()];
    for (const char* source : {"", "tools"}) ASSERT_EQ(ReadCalls(source, answer), answer);
  }
}

}  // namespace
}  // namespace memshift
