#include "core/text/chat/grammar.h"

#include <numeric>
#include <random>

#include "absl/strings/str_join.h"
#include "core/text/chat/answer_grammar.h"
#include "core/text/chat/json_schema.h"
#include "tests/core/text/read_answer.h"
#include "tests/core/text/tiny_model.h"

namespace memshift {
namespace {

class GrammarTest : public TinyModelTest {
 protected:
  // A random answer that the grammar allows, or nothing if it runs long.
  std::optional<std::string> Walk(const std::string& tag) {
    const auto constraint = Must(grammars_.Compile(tag));
    std::vector<TokenId> tokens(256 + 5);
    std::iota(tokens.begin(), tokens.end(), 0);
    std::string text;
    while (!constraint->IsComplete()) {
      if (text.size() > 400) return std::nullopt;
      std::ranges::shuffle(tokens, random_);
      std::ranges::stable_partition(tokens,
                                    [](TokenId token) { return token < 0x80 || token > 0xFF; });
      const auto token =
          std::ranges::find_if(tokens, std::bind_front(&Constraint::Allows, constraint.get()));
      EXPECT_NE(*token, kBos);
      Must(constraint->Push(*token));
      random_() % 8 == 0 ? constraint->TakeBack(1) : void(text += spelling_.Of(*token));
    }
    return text;
  }

  bool Takes(const std::string& tag, const std::string& text) {
    const auto constraint = Must(grammars_.Compile(tag));
    for (const unsigned char byte : text) {
      if (!constraint->Push(byte).ok()) return false;
    }
    return constraint->Allows(kEnd);
  }

  static std::string OfSchema(const std::string& schema) {
    return AnswerGrammar({}, AnswerStart::kFree,
                         {.text = Must(GrammarOfSchema(Must(ParseInOrder(schema))))});
  }

  static AnswerRules RulesOf(const AnswerFormat& format, bool must_call) {
    AnswerRules rules{.must_call = must_call};
    for (const Tool& tool : TwoTools())
      rules.calls.push_back(Must(GrammarOfCall(format.calls, tool)));
    return rules;
  }

  const std::unique_ptr<Tokenizer> tokenizer_ = Must(LoadTokenizer());
  const TokenSpelling spelling_{*tokenizer_, {}};
  const Grammars grammars_{spelling_, {kEnd}};
  std::mt19937 random_{6};
};

TEST_F(GrammarTest, AFormatTakesOnlyValuesThatExist) {
  const auto takes = [&](const char* format, const char* value) {
    return Takes(OfSchema(fmt::format(R"({{"type": "string", "format": "{}"}})", format)),
                 fmt::format("\"{}\"", value));
  };
  for (const char* date : {"0001-01-31", "2000-02-29", "2024-02-29", "2026-11-30"})
    EXPECT_TRUE(takes("date", date)) << date;
  for (const char* date : {"0000-01-01", "1900-02-29", "2026-02-29", "2026-04-31"})
    EXPECT_FALSE(takes("date", date)) << date;
  EXPECT_TRUE(takes("date-time", "2026-12-31T23:59:59.5+01:00"));
  EXPECT_FALSE(takes("date-time", "2026-02-30T10:00:00Z"));
  EXPECT_FALSE(takes("time", "10:00:60Z"));
  EXPECT_TRUE(takes("ipv4", "0.10.199.255"));
  EXPECT_FALSE(takes("ipv4", "185.190.1.098"));
}

TEST_F(GrammarTest, AForcedCallOfEachFamilyIsReadBackAndFitsItsSchema) {
  for (const CallFormat& calls : CallFormat::All()) {
    AnswerFormat format = FormatNamed(calls.name);
    format.thinks = false;
    AnswerRules rules = RulesOf(format, /*must_call=*/true);
    rules.calls.resize(1);
    int finished = 0;
    for (int round = 0; round < 30; ++round) {
      const AnswerStart start = round % 2 == 0 ? AnswerStart::kFree : AnswerStart::kInCall;
      const auto text = Walk(AnswerGrammar(format, start, rules));
      if (!text) continue;
      ++finished;
      const std::string shown = ReadAnswer(calls.name, *text, {.start = start, .one_call = true});
      ASSERT_THAT(shown, testing::StartsWith("|f{")) << calls.name;
      const auto arguments = nlohmann::json::parse(shown.substr(2));
      ASSERT_TRUE(arguments.at("n") >= 1 && arguments.at("n") <= 99) << *text;
      ASSERT_LE(std::ranges::count_if(arguments.at("s").get<std::string>(),
                                      [](char byte) { return (byte & 0xC0) != 0x80; }),
                6)
          << calls.name << *text;
    }
    EXPECT_GT(finished, 10) << calls.name;
  }
}

TEST_F(GrammarTest, ThoughtsAndTextAreFreeAndStrictCallsAreNot) {
  const AnswerFormat format = FormatNamed("qwen");
  AnswerRules rules = RulesOf(format, /*must_call=*/false);
  const auto call = [](const char* n) {
    return fmt::format(
        "<tool_call>\n{{\"name\": \"f\", \"arguments\": {{\"s\": \"a\", \"n\": "
        "{}}}}}\n</tool_call>",
        n);
  };
  const std::string strict = AnswerGrammar(format, AnswerStart::kFree, rules);
  EXPECT_TRUE(Takes(strict, "Just <tool text."));
  EXPECT_TRUE(Takes(strict, "Two:\n" + call("7") + "\n" + call("8")));
  EXPECT_FALSE(Takes(strict, "One:\n" + call("100")));
  EXPECT_TRUE(Takes(strict, "<think>" + call("100") + "</think>\n\n" + call("7")));

  rules.text = Must(GrammarOfSchema({{"type", "integer"}}));
  const std::string either = AnswerGrammar(format, AnswerStart::kInThought, rules);
  EXPECT_TRUE(Takes(either, "Hm.</think>\n\n12"));
  EXPECT_TRUE(Takes(either, "Hm.</think>" + call("7")));
  EXPECT_FALSE(Takes(either, "Hm.</think>Twelve"));
  EXPECT_FALSE(Takes(either, "12"));
}

TEST_F(GrammarTest, HoldsAnswersToWhatTheLibraryAlonePassesOver) {
  const std::string named =
      R"("$defs": {"A": {"type": "object", "required": ["a"], "properties": {"a": {"type": "integer"}}}})";
  for (
      const auto& [schema, good, bad] : std::vector<std::array<std::string, 3>>{
          {R"({"type": "string", "maxLength": 3})", R"("abc")", "\"a\tb\""},
          {R"({"type": "object", "required": ["a"]})", R"({"a": [1]})", "{}"},
          {R"({"type": "object"})", R"({"a": {"b": [1, "c"]}})", "[]"},
          {R"({"type": "array"})", R"([1, "a"])", "{}"},
          {R"({"type": "string", "enum": ["a", 1]})", R"("a")", "1"},
          {R"({"minimum": 5})", "7", "3"},
          {R"({"type": "integer", "anyOf": [{"maximum": 2}, {"minimum": 8}]})", "9", "5"},
          {R"({"allOf": [{"$ref": "#/$defs/A"}, {"required": ["b"]}], )" + named + "}",
           R"({"a": 1, "b": 2})", R"({"a": 1})"},
          {R"({"type": "array", "items": {"$ref": "#"}, "maxItems": 1})", "[[[]]]", "[[1]]"},
          {R"({"oneOf": [{"$ref": "#/$defs/A"}, {"type": "null"}], )" + named + "}", "null", "{}"},
          {R"({"oneOf": [{"properties": {"k": {"const": 1}}}, {"properties": {"k": {"const": 2}}}]})",
           R"({"k": 2})", "{}"},
          {R"({"properties": {"a": {"type": "integer"}}, "additionalProperties": true})",
           R"({"a": 1})", R"({"a": 1, "a": "x"})"}}) {
    EXPECT_TRUE(Takes(OfSchema(schema), good)) << schema;
    EXPECT_FALSE(Takes(OfSchema(schema), bad)) << schema;
  }
}

TEST_F(GrammarTest, AValueThatTheModelWantsToEndIsEnded) {
  const auto constraint =
      Must(grammars_.Compile(OfSchema(R"({"properties": {"a": {"type": "integer"}}})")));
  for (const char byte : std::string_view(R"({"a":1)")) Must(constraint->Push(byte));
  constraint->KeepNear('x');
  EXPECT_TRUE(constraint->Allows('0'));
  constraint->KeepNear(',');
  EXPECT_FALSE(constraint->Allows('0'));
  EXPECT_TRUE(constraint->Allows('}'));
}

TEST(JsonSchema, WhatNoGrammarHoldsIsRefusedByName) {
  std::string deep = "{}";
  for (int level = 0; level <= kMostSchemaDepth; ++level)
    deep = fmt::format(R"({{"items": {}}})", deep);
  for (const auto& [schema, cause] : std::vector<std::pair<std::string, std::string>>{
           {R"({"type": "array", "uniqueItems": true})", "uniqueItems"},
           {R"({"items": {"not": {}}})", "has not"},
           {R"({"type": "number", "multipleOf": 0.5})", "multipleOf"},
           {R"({"oneOf": [{"type": "number"}, {"type": "integer"}]})", "oneOf"},
           {R"({"type": "string", "pattern": "a+", "maxLength": 2})", "length beside a pattern"},
           {R"({"type": "string", "pattern": "((a{100}){100}){100}"})", "repeats over"},
           {R"({"type": "array", "minItems": 1000000})", "minItems over"},
           {R"({"$ref": "http://example.com/a"})", "$ref"},
           {R"({"$ref": "#"})", "32 deep"},
           {R"({"type": "text"})", "text"},
           {R"({"const": ")" + std::string(kMostSchemaBytes, 'a') + "\"}", "bytes"},
           {R"({"anyOf": [)" + absl::StrJoin(std::vector<std::string>(257, "{}"), ",") + "]}",
            "256 branches"},
           {deep, "32 deep"}}) {
    EXPECT_THAT(GrammarOfSchema(Must(ParseInOrder(schema))), FailsWith(InvalidArgument, cause));
  }
  Tool tool{"f",
            Must(ParseInOrder(R"({"properties": {"a": {"type": "array", "uniqueItems": true}}})"))};
  EXPECT_TRUE(GrammarOfCall(CallFormat::All().front(), tool).ok());
  tool.strict = true;
  EXPECT_FALSE(GrammarOfCall(CallFormat::All().front(), tool).ok());
}

}  // namespace
}  // namespace memshift
