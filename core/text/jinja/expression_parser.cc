// Recursive descent with Jinja's precedence, from the tightest binding to the loosest.
#include <charconv>
#include <initializer_list>

#include "core/text/jinja/parser.h"

namespace memshift::jinja {
namespace {

Expression Literal(Value value) { return {.literal = std::move(value)}; }

template <typename... Operands>
Expression Node(Expression::Kind kind, Operands... operands) {
  Expression node = {.kind = kind};
  (node.operands.push_back(std::move(operands)), ...);
  return node;
}

Expression Operator(std::string symbol, Expression left, Expression right) {
  Expression node = Node(Expression::kOperator, std::move(left), std::move(right));
  node.name = std::move(symbol);
  return node;
}

// Parses items with commas between them, up to and including `close`.
template <typename ParseItem>
void ParseItems(TokenStream& tokens, std::string_view close, ParseItem parse_item) {
  while (!tokens.Take(close)) {
    parse_item();
    if (!tokens.At(close)) tokens.Expect(",");
  }
}

// A call of the builtin named next, with its arguments if a parenthesis follows.
Expression ParseCall(TokenStream& tokens, std::string_view kind, Builtin (*find)(std::string_view),
                     Expression call = Node(Expression::kCall)) {
  const std::string name = tokens.ExpectName();
  call.builtin = find(name);
  if (call.builtin == nullptr) tokens.Unsupported(kind, name);
  if (!tokens.Take("(")) return call;
  ParseItems(tokens, ")", [&] {
    if (tokens.At("=", 1) || !call.keywords.empty()) {
      call.keywords.push_back(tokens.ExpectName());
      tokens.Expect("=");
    }
    call.operands.push_back(ParseExpression(tokens));
  });
  return call;
}

template <typename Number>
Expression ParseNumber(TokenStream& tokens) {
  const std::string_view digits = tokens.Peek().text;
  Number number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  if (error != std::errc() || end != digits.end()) tokens.Unsupported("number", digits);
  tokens.Next();
  return Literal(number);
}

Expression ParseName(TokenStream& tokens) {
  if (tokens.Take("true") || tokens.Take("True")) return Literal(true);
  if (tokens.Take("false") || tokens.Take("False")) return Literal(false);
  if (tokens.Take("none") || tokens.Take("None")) return Literal(None{});
  if (tokens.At("(", 1)) return ParseCall(tokens, "function", FindFunction);
  return {.kind = Expression::kVariable, .name = tokens.ExpectName()};
}

Expression ParsePrimary(TokenStream& tokens) {
  const Token& token = tokens.Peek();
  if (token.kind == Token::kName) return ParseName(tokens);
  if (token.kind == Token::kNumber) {
    const bool is_float = token.text.find('.') != std::string::npos;
    return is_float ? ParseNumber<double>(tokens) : ParseNumber<int64_t>(tokens);
  }
  if (token.kind == Token::kString) {
    Text text;
    while (tokens.Peek().kind == Token::kString) text.Append(tokens.Next().text, kTemplate);
    return Literal(std::move(text));
  }
  Expression node = Node(Expression::kList);
  const auto parse_operand = [&] { node.operands.push_back(ParseExpression(tokens)); };
  if (tokens.Take("[")) {
    ParseItems(tokens, "]", parse_operand);
  } else if (tokens.Take("{")) {
    node.kind = Expression::kDict;
    ParseItems(tokens, "}", [&] {
      parse_operand();
      tokens.Expect(":");
      parse_operand();
    });
  } else if (tokens.Take("(")) {
    parse_operand();
    if (tokens.Take(")")) return std::move(node.operands[0]);
    tokens.Expect(",");  // A tuple, which we hold as a list.
    ParseItems(tokens, ")", parse_operand);
  } else {
    tokens.Unexpected("an expression");
  }
  return node;
}

Expression ParseSubscript(TokenStream& tokens, Expression subject) {
  const auto parse_bound = [&] {
    return tokens.At(":") || tokens.At("]") ? Literal(None{}) : ParseExpression(tokens);
  };
  Expression node = Node(Expression::kSubscript, std::move(subject), parse_bound());
  if (tokens.Take(":")) {
    node.kind = Expression::kSlice;
    node.operands.push_back(parse_bound());
    node.operands.push_back(tokens.Take(":") ? parse_bound() : Literal(None{}));
  }
  tokens.Expect("]");
  return node;
}

Expression ParsePostfix(TokenStream& tokens) {
  Expression node = ParsePrimary(tokens);
  for (;; tokens.Descend()) {
    if (tokens.Take("[")) {
      node = ParseSubscript(tokens, std::move(node));
    } else if (!tokens.Take(".")) {
      return node;
    } else if (tokens.At("(", 1)) {
      node = ParseCall(tokens, "method", FindMethod, Node(Expression::kCall, std::move(node)));
    } else {
      node = Node(Expression::kSubscript, std::move(node),
                  Literal(Text(tokens.ExpectName(), kTemplate)));
    }
  }
}

Expression ParseTest(TokenStream& tokens, Expression subject) {
  const bool negated = tokens.Take("not");
  Expression test =
      ParseCall(tokens, "test", FindTest, Node(Expression::kCall, std::move(subject)));
  // One argument may follow with no parentheses: `x is equalto 3`.
  const Token::Kind next = tokens.Peek().kind;
  const bool ends_test =
      tokens.At("and") || tokens.At("or") || tokens.At("else") || tokens.At("if");
  if (next == Token::kString || next == Token::kNumber || tokens.At("[") ||
      (next == Token::kName && !ends_test)) {
    test.operands.push_back(ParsePostfix(tokens));
  }
  if (negated) return Node(Expression::kNot, std::move(test));
  return test;
}

Expression ParseFiltered(TokenStream& tokens) {
  Expression node = tokens.Take("-") ? Operator("-", Literal(int64_t{0}), ParsePostfix(tokens))
                                     : ParsePostfix(tokens);
  for (;; tokens.Descend()) {
    if (tokens.Take("|")) {
      node = ParseCall(tokens, "filter", FindFilter, Node(Expression::kCall, std::move(node)));
    } else if (tokens.Take("is")) {
      node = ParseTest(tokens, std::move(node));
    } else if (tokens.At("**")) {
      tokens.Unsupported("operator", "**");
    } else {
      return node;
    }
  }
}

// Operands joined from left to right by any of `symbols`.
Expression ParseChain(TokenStream& tokens, std::initializer_list<std::string_view> symbols,
                      Expression (*parse_operand)(TokenStream&),
                      Expression::Kind kind = Expression::kOperator) {
  int depth = tokens.depth();
  Expression node = parse_operand(tokens);
  while (std::ranges::any_of(symbols, [&](std::string_view symbol) { return tokens.At(symbol); })) {
    tokens.RestoreDepth(depth++);
    tokens.Descend();
    std::string symbol = tokens.Next().text;
    node = Operator(std::move(symbol), std::move(node), parse_operand(tokens));
    node.kind = kind;
  }
  return node;
}

Expression ParseProduct(TokenStream& tokens) {
  return ParseChain(tokens, {"*", "/", "//", "%"}, ParseFiltered);
}

Expression ParseConcatenation(TokenStream& tokens) {
  return ParseChain(tokens, {"~"}, ParseProduct);
}

Expression ParseSum(TokenStream& tokens) {
  return ParseChain(tokens, {"+", "-"}, ParseConcatenation);
}

bool AtComparison(const TokenStream& tokens) {
  return (tokens.At("not") && tokens.At("in", 1)) ||
         std::ranges::any_of(
             std::initializer_list<const char*>{"==", "!=", "<", "<=", ">", ">=", "in"},
             [&](const char* symbol) { return tokens.At(symbol); });
}

Expression ParseComparison(TokenStream& tokens) {
  Expression node = ParseSum(tokens);
  if (!AtComparison(tokens)) return node;
  const bool negated = tokens.Take("not");
  std::string symbol = tokens.Next().text;
  node = Operator(std::move(symbol), std::move(node), ParseSum(tokens));
  if (AtComparison(tokens)) tokens.Unsupported("chained comparison", tokens.Peek().text);
  if (negated) return Node(Expression::kNot, std::move(node));
  return node;
}

Expression ParseNot(TokenStream& tokens) {
  if (!tokens.Take("not")) return ParseComparison(tokens);
  tokens.Descend();
  return Node(Expression::kNot, ParseNot(tokens));
}

Expression ParseAnd(TokenStream& tokens) {
  return ParseChain(tokens, {"and"}, ParseNot, Expression::kAnd);
}

}  // namespace

Expression ParseUnconditional(TokenStream& tokens) {
  const int depth = tokens.depth();
  tokens.Descend();
  Expression node = ParseChain(tokens, {"or"}, ParseAnd, Expression::kOr);
  tokens.RestoreDepth(depth);
  return node;
}

Expression ParseExpression(TokenStream& tokens) {
  Expression node = ParseUnconditional(tokens);
  if (!tokens.Take("if")) return node;
  const int depth = tokens.depth();
  tokens.Descend();
  node = Node(Expression::kConditional, std::move(node), ParseUnconditional(tokens));
  node.operands.push_back(tokens.Take("else") ? ParseExpression(tokens) : Literal(Value()));
  tokens.RestoreDepth(depth);
  return node;
}

}  // namespace memshift::jinja
