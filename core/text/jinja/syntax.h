// The tree that the parser builds and the interpreter walks.
#pragma once

#include <string>
#include <vector>

#include "core/text/jinja/builtins.h"
#include "core/text/jinja/value.h"

namespace memshift::jinja {

struct Expression {
  enum Kind {
    kLiteral,      // literal
    kVariable,     // name
    kList,         // operands: the items
    kDict,         // operands: key, value, key, value, ...
    kSubscript,    // operands: value, key
    kSlice,        // operands: value, start, stop, step
    kOperator,     // name; operands: left, right
    kNot,          // operands: value
    kAnd,          // operands: left, right
    kOr,           // operands: left, right
    kConditional,  // operands: then, condition, otherwise
    kCall,         // builtin; operands: the arguments, of which the last have `keywords`
  };

  Kind kind = kLiteral;
  std::vector<Expression> operands;
  std::string name;
  Value literal;
  Builtin builtin = nullptr;
  std::vector<std::string> keywords;
};

struct Statement {
  enum Kind {
    kPrint,     // value
    kIf,        // if value: body, else: otherwise
    kFor,       // for names in value if filter: body, else: otherwise
    kSet,       // names = value
    kSetField,  // names[0].names[1] = value
    kScope,     // body, with variables of its own
    kBreak,
    kContinue,
  };

  Kind kind = kPrint;
  Expression value;
  std::vector<std::string> names;
  Expression filter = {.literal = true};
  std::vector<Statement> body;
  std::vector<Statement> otherwise;
};

using Block = std::vector<Statement>;

}  // namespace memshift::jinja
