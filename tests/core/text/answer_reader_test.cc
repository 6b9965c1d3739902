#include <random>

#include "tests/core/text/read_answer.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

constexpr char kArguments[] = R"({"s": "12", "n": 89441000301234567891})";
constexpr char kBothCalls[] = R"(|f{"s":"12","n":89441000301234567891}|g{})";

// The same two calls, as each family writes them.
std::map<std::string, std::string> WrittenCalls() {
  const std::string f = fmt::format(R"({{"name": "f", "arguments": {}}})", kArguments);
  const std::string g = R"({"name": "g", "arguments": {}})";
  const std::string a = kArguments;
  const auto markup = [](const std::string& list) {
    return "<｜DSML｜" + list + R"(>
<｜DSML｜invoke name="f">
<｜DSML｜parameter name="s" string="true">12</｜DSML｜parameter>
<｜DSML｜parameter name="n" string="false">89441000301234567891</｜DSML｜parameter>
</｜DSML｜invoke>
<｜DSML｜invoke name="g">
</｜DSML｜invoke>
</｜DSML｜)" +
           list + ">";
  };
  return {
      {"qwen", "<tool_call>\n" + f + "\n</tool_call>\n<tool_call>" + g + "</tool_call>\n"},
      {"qwen-coder",
       "<tool_call>\n<function=f>\n<parameter=s>\n12\n</parameter>\n<parameter=n>\n"
       "89441000301234567891\n</parameter>\n</function>\n</tool_call>\n<tool_call>\n<function=g>\n"
       "</function>\n</tool_call>"},
      {"glm",
       "<tool_call>f\n<arg_key>s</arg_key>\n<arg_value>12</arg_value><arg_key>n</arg_key>"
       "<arg_value>89441000301234567891</arg_value>\n</tool_call><tool_call>g</tool_call>"},
      {"mistral-list",
       R"([TOOL_CALLS] [{"name": "f", "arguments": )" + a + R"(, "id": "abcdefghi"}, )" + g + "]"},
      {"mistral", "[TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]" + a + "[TOOL_CALLS]g[ARGS]{}"},
      {"deepseek-r1",
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n" + a +
           "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>g\n```json\n{}\n``"
           "`"
           "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"},
      {"deepseek-v3.1",
       "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>f<｜tool▁sep｜>" + a +
           "<｜tool▁call▁end｜><｜tool▁call▁begin｜>g<｜tool▁sep｜>{}<｜tool▁call▁end｜>"
           "<｜tool▁calls▁end｜>"},
      {"deepseek-v3.2", markup("function_calls")},
      {"deepseek-v4", markup("tool_calls")},
      {"granite-3", "<|tool_call|>[" + f + ", " + g + "]"},
      {"gpt-oss",
       "<|channel|>commentary to=functions.f <|constrain|>json<|message|>" + a +
           "<|end|><|start|>assistant to=functions.g<|channel|>commentary json<|message|>{}"},
      {"llama", R"({"name": "f", "parameters": )" + a + R"(}; {"name": "g"})"}};
}

TEST(AnswerReader, ReadsEachFamilysCallsAndNoneInAThought) {
  const auto written = WrittenCalls();
  for (const CallFormat& calls : CallFormat::All()) {
    const std::string& text = written.at(calls.name);
    EXPECT_EQ(ReadAnswer(calls.name, text), kBothCalls) << calls.name;
    EXPECT_EQ(ReadAnswer(calls.name, text, {.one_call = true}),
              std::string(kBothCalls, sizeof kBothCalls - 5));
    if (calls.has_channels) continue;
    EXPECT_EQ(ReadAnswer(calls.name, "<think>\nHm.\n</think>\n\n" + text),
              std::string("(Hm.)") + kBothCalls);
    const std::string draft = "Or " + text + " No.";
    EXPECT_EQ(ReadAnswer(calls.name, "\n<think>" + draft + "</think>\n\nShall I?"),
              "(" + draft + ")Shall I?");
    EXPECT_EQ(ReadAnswer(calls.name, draft + "</think>Ok", {.start = AnswerStart::kInThought}),
              "(" + draft + ")Ok");
    EXPECT_EQ(ReadAnswer(calls.name, "<think>" + draft), "(" + draft + ")");
    EXPECT_EQ(ReadAnswer(calls.name, "So <think>" + draft + "</think>"),
              "So <think>" + draft + "</think>");
  }
}

TEST(AnswerReader, AnAnswerThatIsCutAnywhereShowsNoMarkupAndNoHalfCall) {
  for (const auto& [name, text] : WrittenCalls()) {
    // Llama's call is plain JSON until it has named its tool.
    for (size_t size = name == "llama" ? text.find(kArguments) + 1 : 0; size < text.size();
         ++size) {
      if ((text[size] & 0xC0) == 0x80) continue;
      const std::string shown = ReadAnswer(name, text.substr(0, size), {}, /*cut=*/true);
      ASSERT_TRUE(shown.empty() ||
                  (std::string_view(kBothCalls).starts_with(shown) && shown.ends_with('}')))
          << name << " at " << size << ": " << shown;
    }
  }
}

TEST(AnswerReader, ArgumentsGrowAsTheyCome) {
  const Tool tool{"f", OrderedJson::parse(R"({"properties": {"s": {"type": "string"}}})")};
  for (const char* name : {"qwen", "qwen-coder"}) {
    const AnswerFormat format = FormatNamed(name);
    AnswerReader reader(format, {.tools = {&tool, 1}});
    const std::string text = WrittenCalls().at(name);
    reader.Push(text.substr(0, text.find("12") + 1));
    ASSERT_EQ(reader.blocks().size(), 1);
    EXPECT_EQ(reader.blocks()[0].text, R"({"s":"1)");
  }
}

TEST(AnswerReader, ReadsCallsAmongText) {
  EXPECT_EQ(
      ReadAnswer("qwen",
                 "Let me see <t\n<tool_call>\n"
                 R"({"name": "f", "arguments": {"z": "</tool_call>", "a": 19.90}})"
                 "\n</tool_call>\n<tool_call>"
                 R"({"arguments": "{\"b\": 1.2345678901234567890123}", "name": "g"})"
                 "</tool_call>\nDone."),
      R"(Let me see <t|f{"z":"</tool_call>","a":19.90}|g{"b":1.2345678901234567890123}Done.)");
  EXPECT_EQ(ReadAnswer("qwen", "<tool_call>{\"name\": \"f\"}\n</tool_"), "|f{}");
  EXPECT_EQ(
      ReadAnswer("qwen", R"({"name": "g", "arguments": {}})", {.start = AnswerStart::kInCall}),
      "|g{}");
  const std::string data =
      R"({"a": "<tool_call>{\"name\": \"f\"}", "b": "<tool_call>{"name": "g"}"})";
  EXPECT_EQ(ReadAnswer("qwen", data, {.text_is_data = true}), data);
  EXPECT_EQ(ReadAnswer("gpt-oss",
                       "<|channel|>analysis<|message|>Say to=functions.f?<|end|><|start|>assistant"
                       "<|channel|>final<|message|>Hello."),
            "(Say to=functions.f?)Hello.");
}

TEST(AnswerReader, APairsValueHasTheTypeOfItsSchema) {
  const auto value = [](const std::string& key, const std::string& text) {
    return ReadAnswer(
        "qwen-coder",
        fmt::format("<tool_call><function=g><parameter={}>\n{}\n</parameter></function>", key,
                    text));
  };
  EXPECT_EQ(value("any", "12"), R"(|g{"any":"12"})");
  EXPECT_EQ(value("any", "None"), R"(|g{"any":null})");
  EXPECT_EQ(value("any", " \"é\"\n</p\n"), R"(|g{"any":" \"é\"\n</p\n"})");
  EXPECT_EQ(value("flag", "True"), R"(|g{"flag":true})");
  EXPECT_EQ(value("other", "[1, {\"a\": 2}]"), R"(|g{"other":[1,{"a":2}]})");
}

TEST(AnswerReader, FindsExactlyTheCallsThatAParserTakes) {
  const std::string whole =
      R"({"a": [1, -0.5e+3, 0, 20E1, true, null, {}, [], "x\n\u00e9\\\"}"], "b": {"c": false}})";
  const std::string_view alphabet = "[]\",:\\ 01-+.eEtunx\n";
  std::mt19937 random(3);
  int calls = 0;
  for (int round = 0; round < 2000; ++round) {
    std::string text = whole;
    for (int edits = random() % 3; edits > 0; --edits) {
      text.replace(1 + random() % 40, random() % 2, random() % 2,
                   alphabet[random() % alphabet.size()]);
    }
    const std::string answer = R"(<tool_call>{"name": "f", "arguments": )" + text + "}";
    const std::string shown = ReadAnswer("qwen", answer);
    if (OrderedJson::accept(text)) {
      ++calls;
      ASSERT_EQ(OrderedJson::parse(shown.substr(2)), OrderedJson::parse(text));
    } else {
      ASSERT_EQ(shown, answer);
    }
  }
  EXPECT_GT(calls, 600);
}

TEST(AnswerReader, ABrokenOrDeepCallHidesNoLaterOne) {
  const std::string deep = R"({"name": "f", "arguments": {"a":)" + std::string(64, '[');
  for (const std::string broken : {R"({"name": "f", )", "{\"name\": \"f\n.", deep.c_str()}) {
    EXPECT_EQ(ReadAnswer("qwen", "<tool_call>" + broken + R"(<tool_call>{"name": "g"})"),
              "<tool_call>" + broken + "|g{}");
  }
}

TEST(AnswerReader, GivesBackWhatIsNoCallByteForByte) {
  std::mt19937 random(4);
  for (const CallFormat& calls : CallFormat::All()) {
    if (calls.has_channels) continue;
    const std::vector<std::string> pieces{calls.opening(),
                                          calls.trigger(),
                                          calls.call_close,
                                          calls.name_close,
                                          "<tool",
                                          "<thin",
                                          "\n",
                                          " ",
                                          "[",
                                          "]",
                                          "{",
                                          "é",
                                          "h",
                                          R"({"name": "h"})",
                                          R"({"name": "f", "arguments": 1})",
                                          R"({"name": 1})",
                                          R"({"name": "f", "arguments": {1)"};
    for (int round = 0; round < 500; ++round) {
      std::string answer;
      for (int count = random() % 8; count > 0; --count) answer += pieces[random() % pieces.size()];
      ASSERT_EQ(ReadAnswer(calls.name, answer), answer) << calls.name;
    }
  }
}

TEST(OrderedJson, KeepsOrderAndDigitsAndTheLastOfTwoFields) {
  const std::string text =
      R"({"z":[89441000301234567891,-1.2345678901234567890123,0.5],"a":{"é":"\n"}})";
  EXPECT_EQ(DumpInOrder(Must(ParseInOrder(text))), text);
  EXPECT_EQ(DumpInOrder(Must(ParseInOrder(R"({"a": 1, "b": 2, "a": 3})"))), R"({"a":3,"b":2})");
  EXPECT_TRUE(ParseInOrder(std::string(64, '[') + std::string(64, ']')).ok());
  EXPECT_THAT(ParseInOrder(std::string(65, '[') + std::string(65, ']')),
              FailsWith(InvalidArgument, "64 deep"));
}

}  // namespace
}  // namespace memshift
