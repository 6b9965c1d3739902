#include "core/text/jinja/template.h"

#include "core/text/jinja/operators.h"
#include "core/text/jinja/parser.h"
#include "core/text/jinja/printing.h"
#include "core/text/unicode.h"

namespace memshift::jinja {
namespace {

Value LoopVariable(const List& items, int64_t index) {
  const int64_t length = std::ssize(items);
  Dict loop;
  loop.reserve(9);
  Set(loop, "index0", index);
  Set(loop, "index", index + 1);
  Set(loop, "first", index == 0);
  Set(loop, "last", index + 1 == length);
  Set(loop, "length", length);
  Set(loop, "revindex0", length - index - 1);
  Set(loop, "revindex", length - index);
  if (index > 0) Set(loop, "previtem", items[index - 1]);
  if (index + 1 < length) Set(loop, "nextitem", items[index + 1]);
  return loop;
}

// The state of one rendering.
class Interpreter {
 public:
  explicit Interpreter(Dict variables) { scopes_.push_back(std::move(variables)); }

  Text Render(const Block& block) && {
    Run(block);
    return std::move(out_);
  }

 private:
  enum Flow { kNext, kBreak, kContinue };

  Flow Run(const Block& block) {
    for (const Statement& statement : block) {
      if (const Flow flow = Run(statement); flow != kNext) return flow;
    }
    return kNext;
  }

  Flow Run(const Statement& statement) {
    const Value value = Evaluate(statement.value);
    switch (statement.kind) {
      case Statement::kPrint:
        out_.Append(ToText(value));
        break;
      case Statement::kIf:
        return Run(value.IsTrue() ? statement.body : statement.otherwise);
      case Statement::kFor:
        return RunLoop(statement, value);
      case Statement::kSet:
        Bind(statement.names, value);
        break;
      case Statement::kSetField:
        Set(Lookup(statement.names[0]).namespace_fields(), statement.names[1], value);
        break;
      case Statement::kScope:
        scopes_.emplace_back();
        Run(statement.body);
        scopes_.pop_back();
        break;
      case Statement::kBreak:
        return kBreak;
      case Statement::kContinue:
        return kContinue;
    }
    return kNext;
  }

  // Each pass starts with an empty scope, so only a namespace carries a value to the next.
  Flow RunLoop(const Statement& loop, const Value& sequence) {
    scopes_.emplace_back();
    List items = sequence.Items();
    std::erase_if(items, [&](const Value& item) {
      Bind(loop.names, item);
      return !Evaluate(loop.filter).IsTrue();
    });
    for (int64_t i = 0; i < std::ssize(items); ++i) {
      scopes_.back().clear();
      Bind(loop.names, items[i]);
      Set(scopes_.back(), "loop", LoopVariable(items, i));
      if (Run(loop.body) == kBreak) break;
    }
    scopes_.back().clear();
    const Flow flow = items.empty() ? Run(loop.otherwise) : kNext;
    scopes_.pop_back();
    return flow;
  }

  void Bind(const std::vector<std::string>& names, const Value& value) {
    if (names.size() == 1) return Set(scopes_.back(), names[0], value);
    const List items = value.Items();
    if (items.size() != names.size()) {
      Fail("cannot unpack {} values into {} names", items.size(), names.size());
    }
    for (size_t i = 0; i < names.size(); ++i) Set(scopes_.back(), names[i], items[i]);
  }

  Value Lookup(const std::string& name) const {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      if (const Value* value = Find(*scope, name)) return *value;
    }
    // Functions are not values here, but templates ask whether `strftime_now is defined`.
    return FindFunction(name) != nullptr ? Value(true) : Value();
  }

  Value Evaluate(const Expression& node) const {
    const auto operand = [&](size_t i) { return Evaluate(node.operands[i]); };
    switch (node.kind) {
      case Expression::kLiteral:
        return node.literal;
      case Expression::kVariable:
        return Lookup(node.name);
      case Expression::kList:
        return EvaluateArguments(node).positional;
      case Expression::kDict: {
        Dict dict;
        for (size_t i = 0; i < node.operands.size(); i += 2) {
          Set(dict, operand(i).text(), operand(i + 1));
        }
        return dict;
      }
      case Expression::kSubscript:
        return Subscript(operand(0), operand(1));
      case Expression::kSlice:
        return Slice(operand(0), operand(1), operand(2), operand(3));
      case Expression::kOperator:
        return ApplyOperator(node.name, operand(0), operand(1));
      case Expression::kNot:
        return !operand(0).IsTrue();
      case Expression::kAnd:
      case Expression::kOr: {
        const Value left = operand(0);
        return left.IsTrue() == (node.kind == Expression::kOr) ? left : operand(1);
      }
      case Expression::kConditional:
        return operand(operand(1).IsTrue() ? 0 : 2);
      case Expression::kCall:
        return node.builtin(EvaluateArguments(node));
    }
    return {};
  }

  Arguments EvaluateArguments(const Expression& node) const {
    Arguments arguments;
    const size_t positional = node.operands.size() - node.keywords.size();
    for (size_t i = 0; i < node.operands.size(); ++i) {
      if (i < positional) {
        arguments.positional.push_back(Evaluate(node.operands[i]));
      } else {
        Set(arguments.keywords, node.keywords[i - positional], Evaluate(node.operands[i]));
      }
    }
    return arguments;
  }

  std::vector<Dict> scopes_;
  Text out_;
};

}  // namespace

absl::StatusOr<Template> Template::Parse(std::string_view source) {
  if (!IsValidUtf8(source)) return InvalidArgument("the template is not valid UTF-8");
  try {
    TokenStream tokens(Lex(source));
    Template result;
    result.body_ = ParseTemplate(tokens);
    return result;
  } catch (const Error& error) {
    return error.status();
  }
}

absl::StatusOr<Text> Template::Render(Dict variables) const {
  try {
    return Interpreter(std::move(variables)).Render(body_);
  } catch (const Error& error) {
    return error.status();
  }
}

}  // namespace memshift::jinja
