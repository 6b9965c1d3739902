#include "core/text/chat/grammar.h"

#include <xgrammar/xgrammar.h>

#include <algorithm>
#include <bit>
#include <mutex>

#include "base/status.h"

namespace memshift {
namespace {

constexpr int64_t kGrammarCacheBytes = 64 << 20;

// The library says here what it has passed over. It would write that to standard error, with the
// client's text in it.
thread_local std::string grammar_warning;

class Matcher final : public Constraint {
 public:
  Matcher(const xgrammar::CompiledGrammar& grammar, const TokenSpelling& spelling)
      : spelling_(spelling),
        matcher_(grammar),
        vocabulary_(grammar.GetTokenizerInfo().GetVocabSize()) {}

  bool Allows(TokenId token) override {
    return token < vocabulary_ && (Mask()[token / 32] >> token % 32 & 1) != 0;
  }

  void KeepNear(TokenId refused) override {
    const std::string_view ends = spelling_.Of(refused).starts_with('"') ? "\"" : ",}]";
    const auto ends_value = [&](TokenId token) {
      return spelling_.Of(token).find_first_of(ends) == 0;
    };
    if (!ends_value(refused)) return;
    std::vector<uint32_t> near(Mask().size());
    for (TokenId token = 0; token < vocabulary_; ++token) {
      if (Allows(token) && ends_value(token)) near[token / 32] |= 1U << token % 32;
    }
    if (std::ranges::max(near) != 0) mask_ = std::move(near);
  }

  absl::Status Push(TokenId token) override {
    mask_.clear();
    return matcher_.AcceptToken(token) ? absl::OkStatus()
                                       : InvalidArgument("no answer can fit the format");
  }

  void TakeBack(int tokens) override {
    mask_.clear();
    matcher_.Rollback(tokens);
  }

  bool IsComplete() override {
    if (matcher_.IsTerminated()) return true;
    if (!matcher_.IsCompleted()) return false;
    size_t allowed = 0;
    for (const uint32_t word : Mask()) allowed += std::popcount(word);
    return allowed <= matcher_.GetStopTokenIds().size();
  }

 private:
  const std::vector<uint32_t>& Mask() {
    if (mask_.empty()) {
      int64_t words = xgrammar::GetBitmaskSize(vocabulary_);
      mask_.resize(words);
      DLTensor mask{mask_.data(), {kDLCPU, 0}, 1, xgrammar::GetBitmaskDLType(), &words};
      matcher_.FillNextTokenBitmask(&mask);
      if (vocabulary_ % 32 != 0) mask_.back() &= (1U << vocabulary_ % 32) - 1;
    }
    return mask_;
  }

  const TokenSpelling& spelling_;
  xgrammar::GrammarMatcher matcher_;
  const int vocabulary_;
  std::vector<uint32_t> mask_;  // of the next token, or empty
};

absl::Status GrammarFault(std::string_view cause) {
  return InvalidArgument("cannot be made a grammar: {:.300}", cause.substr(0, cause.find('\n')));
}

}  // namespace

// Made at the first use, since sorting a vocabulary takes a while.
struct Grammars::Compiler {
  xgrammar::GrammarCompiler& Get() {
    std::call_once(made, [this] {
      std::vector<std::string> tokens(spelling.tokenizer().vocabulary_size());
      for (TokenId id = 0; id < tokens.size(); ++id) tokens[id] = spelling.Of(id);
      std::erase_if(stop_tokens, [&](TokenId token) { return token >= tokens.size(); });
      const xgrammar::TokenizerInfo vocabulary(tokens, xgrammar::VocabType::RAW, tokens.size(),
                                               stop_tokens);
      // A state's mask is worked out when an answer first reaches it, so a large schema starts
      // soon.
      compiler.emplace(vocabulary, /*max_threads=*/1, /*cache_enabled=*/true, kGrammarCacheBytes,
                       /*enable_dynamic_compilation=*/true);
    });
    return *compiler;
  }

  const TokenSpelling& spelling;
  std::vector<TokenId> stop_tokens;
  std::once_flag made;
  std::optional<xgrammar::GrammarCompiler> compiler;
};

Grammars::Grammars(const TokenSpelling& spelling, std::vector<TokenId> stop_tokens)
    : compiler_(new Compiler{spelling, std::move(stop_tokens)}) {}
Grammars::~Grammars() = default;

absl::StatusOr<std::unique_ptr<Constraint>> Grammars::Compile(const std::string& tag) const try {
  return std::make_unique<Matcher>(compiler_->Get().CompileStructuralTag(tag), compiler_->spelling);
} catch (const std::exception& error) {
  return Annotate(GrammarFault(error.what()), "the answer's format");
}

absl::StatusOr<std::string> PrintGrammar(const std::string& tag, bool strict) try {
  grammar_warning.clear();
  const auto grammar = xgrammar::Grammar::FromStructuralTag(tag);
  if (const auto* error = std::get_if<xgrammar::StructuralTagError>(&grammar)) {
    return std::visit([](const auto& cause) { return GrammarFault(cause.what()); }, *error);
  }
  if (strict && !grammar_warning.empty()) return GrammarFault(grammar_warning);
  return std::get<xgrammar::Grammar>(grammar).ToString();
} catch (const std::exception& error) {
  return GrammarFault(error.what());
}

}  // namespace memshift

// NOLINTBEGIN(misc-use-internal-linkage): the library declares these two in a header of its own.
namespace xgrammar {

void LogFatalImpl(const std::string& /*file*/, int /*line*/, const std::string& message) {
  throw std::runtime_error(message);
}

void LogMessageImpl(const std::string& /*file*/, int /*line*/, int /*level*/,
                    const std::string& message) {
  memshift::grammar_warning = message;
}

}  // namespace xgrammar
// NOLINTEND(misc-use-internal-linkage)
