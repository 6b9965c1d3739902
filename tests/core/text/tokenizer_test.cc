#include "core/text/tokenizer/tokenizer.h"

#include "core/text/tokenizer/detokenizer.h"
#include "tests/core/text/tiny_model.h"

namespace memshift {
namespace {

using ::testing::ElementsAre;
using TokenizerTest = TinyModelTest;

TEST_F(TokenizerTest, ReportsItsShape) {
  const auto tokenizer = Must(LoadTokenizer());
  EXPECT_EQ(tokenizer->vocabulary_size(), 263);
  EXPECT_EQ(tokenizer->longest_token_bytes(), 12);
  EXPECT_EQ(tokenizer->bos(), kBos);
  EXPECT_EQ(tokenizer->eos(), kEnd);
  file_.erase("post_processor");
  EXPECT_EQ(Must(LoadTokenizer())->bos(), std::nullopt);
}

TEST_F(TokenizerTest, TextMatchesPlainAddedTokensButNeverControlTokens) {
  for (const bool ignore_merges : {false, true}) {
    file_["model"]["ignore_merges"] = ignore_merges;
    const auto tokenizer = Must(LoadTokenizer());
    EXPECT_THAT(Must(tokenizer->EncodeText("a teapot")), ElementsAre('a', kSpace, kTeapot));
    EXPECT_THAT(Must(tokenizer->EncodeText("<s>")), ElementsAre(kOpen, '>'));
    EXPECT_EQ(Must(tokenizer->EncodeText("<think>")).size(), 7);
  }
}

TEST_F(TokenizerTest, NormalizingCannotForgeAControlToken) {
  file_["normalizer"] = {{"type", "Replace"}, {"pattern", {{"String", "!"}}}, {"content", ">"}};
  file_["added_tokens"][0]["normalized"] = true;
  const auto tokenizer = Must(LoadTokenizer());
  EXPECT_THAT(Must(tokenizer->Encode("<s><s!", {true, true, true, true, true, false},
                                     TextPlace::kContinuation)),
              ElementsAre(kBos, kOpen, '>'));
}

TEST_F(TokenizerTest, RejectsInvalidUtf8) {
  const auto tokenizer = Must(LoadTokenizer());
  for (const char* text : {"\x80", "a\xC3", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_THAT(tokenizer->EncodeText(text), FailsWith(InvalidArgument, "UTF-8"));
  }
}

TEST_F(TokenizerTest, NamesWhatItCannotLoad) {
  struct Case {
    const char* patch;
    ErrorMaker kind;
    const char* message;
  };
  const nlohmann::json good = file_;
  for (const Case& test : std::vector<Case>{
           {R"({"model": {"type": "Unigram"}})", Unimplemented, "Unigram"},
           {R"({"model": {"dropout": 0.1}})", Unimplemented, "dropout"},
           {R"({"model": {"vocab": {"<0x41>": null}}})", Unimplemented, "unk_token"},
           {R"({"normalizer": {"type": "NFKC"}})", Unimplemented, "NFKC"},
           {R"({"pre_tokenizer": {"type": "Whitespace"}})", Unimplemented, "Whitespace"},
           {R"({"decoder": {"type": "WordPiece"}})", Unimplemented, "WordPiece"},
           {R"({"post_processor": {"type": "BertProcessing"}})", Unimplemented, "BertProcessing"},
           {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated",
                                  "pattern": {"Regex": "("}}})",
            InvalidArgument, "bad pattern"},
           {R"({"model": {"merges": ["x y"]}})", InvalidArgument, "malformed"},
           {R"({"model": {"vocab": {"x": 2000000000}}})", InvalidArgument, "out of range"},
           {R"({"model": null})", InvalidArgument, "malformed"}}) {
    file_ = good;
    file_.merge_patch(nlohmann::json::parse(test.patch));
    EXPECT_THAT(LoadTokenizer(), FailsWith(test.kind, test.message)) << test.patch;
  }
}

TEST_F(TokenizerTest, RejectsAMissingOrCutFile) {
  EXPECT_THAT(Tokenizer::Load(folder_), FailsWith(NotFound, "tokenizer.json"));
  Write("tokenizer.json", file_.dump().substr(0, 500));
  EXPECT_THAT(Tokenizer::Load(folder_), FailsWith(InvalidArgument, "cut short"));
  Write("tokenizer_config.json", R"({"eos_token": 7})");
  EXPECT_THAT(LoadTokenizer(), FailsWith(InvalidArgument, "tokenizer_config.json: malformed"));
}

TEST_F(TokenizerTest, StreamsWholeCharacters) {
  const auto tokenizer = Must(LoadTokenizer());
  Detokenizer stream(*tokenizer);
  std::vector<std::string> pieces;
  for (const TokenId id :
       std::vector<TokenId>{0xE2, kEnd, 0x82, 9999, -1, 0xAC, kThink, 0xC3, 'a', 0xF0}) {
    pieces.push_back(stream.Push(id));
  }
  EXPECT_THAT(pieces, ElementsAre("", "", "", "", "", "€", "<think>", "", "\uFFFDa", ""));
  EXPECT_EQ(stream.Flush(), "\uFFFD");
  EXPECT_EQ(stream.Flush(), "");
}

}  // namespace
}  // namespace memshift
