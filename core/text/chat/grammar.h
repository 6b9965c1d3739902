// Constrained decoding, by xgrammar.
#pragma once

#include <memory>
#include <string>

#include "core/text/tokenizer/tokenizer.h"

namespace memshift {

// Keeps one answer to a grammar. For one thread.
class Constraint {
 public:
  virtual ~Constraint() = default;

  virtual bool Allows(TokenId token) = 0;
  virtual absl::Status Push(TokenId token) = 0;  // INTERNAL for one that it does not allow
  virtual void TakeBack(int tokens) = 0;
  virtual bool complete() const = 0;
};

// Compiles grammars for one tokenizer, which must outlive it, and keeps the latest. Threads may
// share one.
class Grammars {
 public:
  explicit Grammars(const Tokenizer& tokenizer);
  ~Grammars();

  // INVALID_ARGUMENT for a schema that cannot be compiled.
  absl::StatusOr<std::unique_ptr<Constraint>> OfSchema(const std::string& json_schema) const;

 private:
  struct Compiler;

  const std::unique_ptr<Compiler> compiler_;
};

}  // namespace memshift
