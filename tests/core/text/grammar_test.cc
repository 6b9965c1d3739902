#include "core/text/chat/grammar.h"

#include <nlohmann/json.hpp>
#include <random>

#include "tests/core/text/tiny_model.h"

namespace memshift {
namespace {

using GrammarTest = TinyModelTest;

TEST_F(GrammarTest, AnyWalkThatItAllowsEndsInJsonOfTheSchema) {
  const auto tokenizer = Must(LoadTokenizer());
  const Grammars grammars(*tokenizer);
  std::vector<TokenId> tokens{kBos};
  for (const char byte : std::string_view("{}[]\",: \\_1abeglmnrstu")) {
    tokens.push_back(Must(tokenizer->EncodeText(std::string(1, byte))).back());
  }
  std::mt19937 random(6);
  std::set<std::string> names;
  for (int round = 0; round < 60; ++round) {
    const auto constraint = Must(grammars.OfSchema(
        R"({"type": "object", "required": ["name", "args"], "additionalProperties": false,
      "properties": {"name": {"enum": ["get", "get_all", "a\"b"]}, "args": {"type": "object"}}})"));
    std::string text;
    while (!constraint->complete() && text.size() < 300) {
      std::ranges::shuffle(tokens, random);
      const auto token =
          std::ranges::find_if(tokens, std::bind_front(&Constraint::Allows, constraint.get()));
      ASSERT_TRUE(token != tokens.end() && *token != kBos) << text;
      Must(constraint->Push(*token));
      if (random() % 8 == 0) {
        constraint->TakeBack(1);
      } else {
        text += tokenizer->TokenBytes(*token);
      }
    }
    if (!constraint->complete()) continue;
    const auto call = nlohmann::json::parse(text);
    ASSERT_TRUE(call.size() == 2 && call.at("args").is_object()) << text;
    names.insert(call.at("name").get<std::string>());
  }
  EXPECT_THAT(names, testing::UnorderedElementsAre("get", "get_all", "a\"b"));
}

}  // namespace
}  // namespace memshift
