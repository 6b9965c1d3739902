// Constrained decoding, by xgrammar.
#pragma once

#include <memory>
#include <string>

#include "core/text/tokenizer/detokenizer.h"

namespace memshift {

// Keeps one answer to a grammar. For one thread.
class Constraint {
 public:
  virtual ~Constraint() = default;

  virtual bool Allows(TokenId token) = 0;
  // The model has drawn a token that is not allowed. If that would have ended a value, only tokens
  // that end it are allowed from now until the next Push, where there are any. Otherwise a model
  // that wants a comma where the object must close would turn its 1 into 1000.
  virtual void KeepNear(TokenId refused) = 0;
  virtual absl::Status Push(TokenId token) = 0;  // Fails for one that it does not allow
  virtual void TakeBack(int tokens) = 0;
  virtual bool IsComplete() = 0;  // Only a stop token may follow.
};

// Compiles structural tags for one vocabulary, and keeps the latest. Threads may share one.
class Grammars {
 public:
  // `spelling` must outlive it.
  Grammars(const TokenSpelling& spelling, std::vector<TokenId> stop_tokens);
  ~Grammars();

  absl::StatusOr<std::unique_ptr<Constraint>> Compile(const std::string& tag) const;

 private:
  struct Compiler;

  const std::unique_ptr<Compiler> compiler_;
};

// A structural tag's rules, in XGrammar's language. INVALID_ARGUMENT if it cannot be compiled, or
// with `strict` only in part.
absl::StatusOr<std::string> PrintGrammar(const std::string& tag, bool strict);

}  // namespace memshift
