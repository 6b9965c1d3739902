#include "core/text/chat/grammar.h"

#include <xgrammar/xgrammar.h>

#include <mutex>

#include "base/status.h"

namespace memshift {
namespace {

constexpr int64_t kGrammarCacheBytes = 64 << 20;
constexpr int kMostBlanks = 32;  // A model that cannot go on would otherwise write them for ever.

class Matcher final : public Constraint {
 public:
  explicit Matcher(const xgrammar::CompiledGrammar& grammar)
      : matcher_(grammar, std::nullopt, /*terminate_without_stop_token=*/true),
        vocabulary_(grammar.GetTokenizerInfo().GetVocabSize()) {}

  bool Allows(TokenId token) override {
    if (mask_.empty()) {
      int64_t words = xgrammar::GetBitmaskSize(vocabulary_);
      mask_.resize(words);
      DLTensor mask{mask_.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words};
      matcher_.FillNextTokenBitmask(&mask);
    }
    return token < vocabulary_ && (mask_[token / 32] >> token % 32 & 1) != 0;
  }

  absl::Status Push(TokenId token) override {
    mask_.clear();
    return matcher_.AcceptToken(token) ? absl::OkStatus() : Internal("no token fits the format");
  }

  void TakeBack(int tokens) override {
    mask_.clear();
    matcher_.Rollback(tokens);
  }

  bool complete() const override { return matcher_.IsTerminated(); }

 private:
  xgrammar::GrammarMatcher matcher_;
  const int vocabulary_;
  std::vector<uint32_t> mask_;  // of the next token, or empty
};

}  // namespace

// Made at the first use, since sorting a vocabulary takes a while.
struct Grammars::Compiler {
  xgrammar::GrammarCompiler& Get() {
    std::call_once(made, [this] {
      std::vector<std::string> tokens(tokenizer.vocabulary_size());
      for (TokenId id = 0; id < tokens.size(); ++id) tokens[id] = tokenizer.TokenBytes(id);
      const xgrammar::TokenizerInfo vocabulary(tokens, xgrammar::VocabType::RAW, tokens.size(),
                                               std::vector<int32_t>());
      compiler.emplace(vocabulary, /*max_threads=*/1, /*cache_enabled=*/true, kGrammarCacheBytes);
    });
    return *compiler;
  }

  const Tokenizer& tokenizer;
  std::once_flag made;
  std::optional<xgrammar::GrammarCompiler> compiler;
};

Grammars::Grammars(const Tokenizer& tokenizer) : compiler_(new Compiler{tokenizer}) {}
Grammars::~Grammars() = default;

absl::StatusOr<std::unique_ptr<Constraint>> Grammars::OfSchema(const std::string& json_schema) const
    try {
  return std::make_unique<Matcher>(
      compiler_->Get().CompileJSONSchema(json_schema, /*any_whitespace=*/true, std::nullopt,
                                         std::nullopt, /*strict_mode=*/false, kMostBlanks));
} catch (const std::exception& error) {
  return InvalidArgument("the schema cannot be compiled: {:.300}", error.what());
}

}  // namespace memshift
