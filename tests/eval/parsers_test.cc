#include <random>

#include "absl/strings/str_replace.h"
#include "base/file.h"
#include "eval/harness/variant.h"
#include "eval/locomo/cases.h"
#include "eval/replay/request_log.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

constexpr char kLocomo[] = R"([{"sample_id": "c1",
  "conversation": {"speaker_a": "Ana", "session_3_date_time": "never",
    "session_10_date_time": "9 June", "session_10": [{"speaker": "Ana", "text": "I sold the cello."}],
    "session_2_date_time": "1 May", "session_2": [{"speaker": "Bo", "text": "Nice cello!"}]},
  "session_summary": {"session_2_summary": "They met."},
  "observation": {"session_2_observation": {"Bo": [["Bo likes cellos.", ["D2:1"]]]}},
  "qa": [{"question": "When?", "answer": 2022, "category": 2, "evidence": []},
         {"question": "Why?", "adversarial_answer": "x", "category": 5}]}])";

constexpr char kRequest[] =
    R"({"user": "ana", "max_tokens": 9, "top_k": 3, "tools": [{"type": "function"}], "messages": [)"
    R"({"role": "Developer", "content": [{"type": "text", "text": "a", "memory": {}}, {"memory": {"id": "home"}}]},)"
    R"({"role": "assistant", "content": null, "tool_calls": [{"function": {"name": "f", "arguments": "{}"}}]}]})";

auto ParseLog(std::string text, size_t limit = 100) {
  const auto find_note = [](const std::string& user, const std::string&,
                            const std::string& id) -> absl::StatusOr<std::string> {
    if (id != "home") return NotFound("no such note");
    return user + "'s home";
  };
  const File file(fmemopen(text.data(), text.size(), "rb"));
  return ReadRequestLog(file.get(), limit, find_note);
}

TEST(Locomo, SessionsGoByNumberAndAdversarialQuestionsAreLeftOut) {
  const LocomoConversation read = Must(ParseLocomo(std::string("\xEF\xBB\xBF") + kLocomo)).at(0);
  ASSERT_EQ(read.questions.size(), 1);
  EXPECT_EQ(read.questions[0].answer, "2022");
  EXPECT_THAT(NoteMemories(read),
              testing::ElementsAre("Time: 1 May\nBo: Nice cello!\nContext: a talk about nice, "
                                   "cello\nKeywords: nice, cello\n",
                                   testing::StartsWith("Time: 9 June\nAna: ")));
  EXPECT_THAT(GraphMemories(read), testing::ElementsAre("[Session, 1 May] They met.\n",
                                                        "[Bo, 1 May] Bo likes cellos.\n"));
}

TEST(Locomo, WholeNumbersMayHaveAPoint) {
  const auto conversations = Must(ParseLocomo(absl::StrReplaceAll(
      kLocomo, {{R"("category": 2)", R"("category": 2.0)"}, {": 2022", ": 2022.0"}})));
  const LocomoQuestion& question = conversations.at(0).questions.at(0);
  EXPECT_EQ(question.answer, "2022");
  EXPECT_EQ(question.category, Category::kTemporal);
}

TEST(Locomo, AnErrorNamesThePlace) {
  for (const auto& [from, to, place] :
       {std::tuple{R"("Nice cello!")", "7", "[0].conversation.session_2[0].text must be a string"},
        {R"("category": 2)", R"("category": 9)", "[0].qa[0].category must be"},
        {"session_10_date_time", "date", "[0].conversation.session_10_date_time is missing"},
        {R"("answer": 2022)", R"("answer": null)", "[0].qa[0].answer is missing"},
        {R"("They met."})", "}", "line 5, column"}}) {
    EXPECT_THAT(ParseLocomo(absl::StrReplaceAll(kLocomo, {{from, to}})),
                FailsWith(InvalidArgument, place));
  }
  EXPECT_THAT(ParseLocomo("{}"), FailsWith(InvalidArgument, "the top level must be a list"));
  EXPECT_THAT(ParseLocomo(std::string(100000, '[')), FailsWith(InvalidArgument, "deep"));
}

TEST(Parsers, EveryCutIsRefusedAndNoDamageCrashes) {
  std::mt19937 random(1);
  for (const std::string whole : {kLocomo, kRequest}) {
    const auto parse = [&](const std::string& text) {
      return whole == kLocomo ? ParseLocomo(text).status() : ParseLog(text).status();
    };
    for (size_t size = 1; size < whole.size(); ++size) {
      EXPECT_THAT(parse(whole.substr(0, size)), FailsWith(InvalidArgument, "column"));
      std::string damaged = whole;
      damaged[size] = random();
      EXPECT_TRUE(parse(damaged).ok() || absl::IsInvalidArgument(parse(damaged)));
    }
  }
}

TEST(RequestLog, TakesLinesListsAndWrappedRequests) {
  const std::string one = kRequest;
  for (const std::string& text :
       {fmt::format("{0}\n{0}", one), fmt::format("\xEF\xBB\xBF\r\n{0}\r\n \r\n{0}\r\n", one),
        fmt::format("[\n{0},\n{0}]", one),
        fmt::format("{{\"body\": {0}}}\n{{\"request\": {0}}}", one)}) {
    const auto requests = Must(ParseLog(text));
    ASSERT_EQ(requests.size(), 2);
    const LoggedRequest& last = requests[1];
    EXPECT_EQ(last.messages[0].role, "system");
    EXPECT_EQ(last.messages[0].parts[1].text, "ana's home");
    EXPECT_GE(last.messages[0].parts[0].memory, 0);
    EXPECT_EQ(last.messages[1].tool_calls[0].name, "f");
    EXPECT_EQ(last.tools.size(), 1);
    EXPECT_EQ(last.max_tokens, 9);
    EXPECT_EQ(Must(ParseLog(text, 1)).size(), 1);
  }
}

TEST(RequestLog, AnErrorNamesTheLineAndThePlace) {
  const std::string bad = absl::StrReplaceAll(kRequest, {{"home", "gone"}});
  EXPECT_THAT(ParseLog(std::string(kRequest) + "\n\n" + bad),
              FailsWith(InvalidArgument, "line 3: messages[0].content[1].memory cannot be read"));
  EXPECT_THAT(ParseLog(absl::StrReplaceAll(kRequest, {{"assistant", "bot"}})),
              FailsWith(InvalidArgument, "messages[1].role must be"));
  EXPECT_THAT(ParseLog(" \n"), FailsWith(InvalidArgument, "no request"));
}

TEST(ToolCalls, AreFoundInAnyFormatAndComparedAsValues) {
  const auto calls = FindToolCalls(
      R"(Sure {x} <tool_call>{"name": "f", "arguments": {"b": 1, "a": {"name": "g", "arguments": 1}}}</tool_call>)"
      R"({"name": "h", "parameters": {}} {"name": "cut", "arguments": {)");
  EXPECT_THAT(calls, testing::ElementsAre(
                         R"({"arguments":{"a":{"arguments":1,"name":"g"},"b":1},"name":"f"})",
                         R"({"name":"h","parameters":{}})"));
}

TEST(Variant, SuffixesOverrideTheFlags) {
  const Variant variant =
      Must(ParseVariant(" Fit@none@INT4@0.2", {.ratio = 0.5, .context = "file"}));
  EXPECT_EQ(variant.method->name, "fit");
  EXPECT_EQ(variant.context, "none");
  EXPECT_EQ(variant.codec, Codec::kInt4);
  EXPECT_EQ(variant.ratio, 0.2);
  EXPECT_EQ(Must(ParseVariant("default", {})).method, nullptr);
  for (const char* name : {"", "fit@", "fit@2", "fit@nan", "blend"}) {
    EXPECT_THAT(ParseVariant(name, {}), FailsWith(InvalidArgument, ""));
  }
}

}  // namespace
}  // namespace memshift
