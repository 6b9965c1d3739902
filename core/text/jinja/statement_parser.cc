#include "core/text/jinja/parser.h"

namespace memshift::jinja {
namespace {

Block ParseBlock(TokenStream& tokens, bool in_loop);

bool TakeTag(TokenStream& tokens, std::string_view name) {
  return tokens.At(name, 1) && tokens.Take("{%") && tokens.Take(name);
}

// An optional else block, and the tag that ends the statement.
void ParseEnding(TokenStream& tokens, std::string_view end_tag, bool in_loop,
                 Statement& statement) {
  if (TakeTag(tokens, "else")) {
    tokens.Expect("%}");
    statement.otherwise = ParseBlock(tokens, in_loop);
  }
  tokens.Take("{%");
  tokens.Expect(end_tag);
  tokens.Expect("%}");
}

std::vector<std::string> ParseNames(TokenStream& tokens) {
  std::vector<std::string> names = {tokens.ExpectName()};
  while (tokens.Take(",")) names.push_back(tokens.ExpectName());
  return names;
}

Statement ParseIf(TokenStream& tokens, bool in_loop) {
  Statement statement = {.kind = Statement::kIf, .value = ParseExpression(tokens)};
  tokens.Expect("%}");
  statement.body = ParseBlock(tokens, in_loop);
  if (TakeTag(tokens, "elif")) {
    tokens.Descend();
    statement.otherwise.push_back(ParseIf(tokens, in_loop));
  } else {
    ParseEnding(tokens, "endif", in_loop, statement);
  }
  return statement;
}

Statement ParseFor(TokenStream& tokens, bool in_loop) {
  Statement statement = {.kind = Statement::kFor, .names = ParseNames(tokens)};
  tokens.Expect("in");
  statement.value = ParseUnconditional(tokens);
  if (tokens.Take("if")) statement.filter = ParseExpression(tokens);
  if (tokens.At("recursive")) tokens.Unsupported("loop option", "recursive");
  tokens.Expect("%}");
  statement.body = ParseBlock(tokens, /*in_loop=*/true);
  ParseEnding(tokens, "endfor", in_loop, statement);
  return statement;
}

Statement ParseSet(TokenStream& tokens) {
  Statement statement = {.kind = Statement::kSet, .names = ParseNames(tokens)};
  if (statement.names.size() == 1 && tokens.Take(".")) {
    statement.kind = Statement::kSetField;
    statement.names.push_back(tokens.ExpectName());
  }
  if (tokens.At("%}")) tokens.Unsupported("tag", "endset");
  tokens.Expect("=");
  statement.value = ParseExpression(tokens);
  tokens.Expect("%}");
  return statement;
}

// transformers' own tag. It marks the assistant's text for training, and prints its body.
Statement ParseGeneration(TokenStream& tokens) {
  tokens.Expect("%}");
  Statement statement = {.kind = Statement::kScope, .body = ParseBlock(tokens, /*in_loop=*/false)};
  if (!TakeTag(tokens, "endgeneration")) tokens.Unexpected("'endgeneration'");
  tokens.Expect("%}");
  return statement;
}

Statement ParseStatement(TokenStream& tokens, bool in_loop) {
  if (tokens.Peek().kind == Token::kText) {
    return {.value = {.literal = Text(tokens.Next().text, kTemplate)}};
  }
  if (tokens.Take("{{")) {
    Statement print = {.value = ParseExpression(tokens)};
    tokens.Expect("}}");
    return print;
  }
  tokens.Expect("{%");
  const std::string tag = tokens.ExpectName();
  if (tag == "if") return ParseIf(tokens, in_loop);
  if (tag == "for") return ParseFor(tokens, in_loop);
  if (tag == "set") return ParseSet(tokens);
  if (tag == "generation") return ParseGeneration(tokens);
  if (tag != "break" && tag != "continue") tokens.Unsupported("tag", tag);
  if (!in_loop) Fail("line {}: '{}' is outside a loop", tokens.Peek().line, tag);
  tokens.Expect("%}");
  return {.kind = tag == "break" ? Statement::kBreak : Statement::kContinue};
}

bool AtBlockEnd(const TokenStream& tokens) {
  return tokens.Peek().kind == Token::kEnd ||
         (tokens.At("{%") &&
          (tokens.At("elif", 1) || tokens.At("else", 1) || tokens.At("endif", 1) ||
           tokens.At("endfor", 1) || tokens.At("endgeneration", 1)));
}

Block ParseBlock(TokenStream& tokens, bool in_loop) {
  const int depth = tokens.depth();
  Block block;
  while (!AtBlockEnd(tokens)) {
    tokens.Descend();
    block.push_back(ParseStatement(tokens, in_loop));
    tokens.RestoreDepth(depth);
  }
  return block;
}

}  // namespace

Block ParseTemplate(TokenStream& tokens) {
  Block block = ParseBlock(tokens, /*in_loop=*/false);
  if (tokens.Take("{%")) tokens.Unexpected("a statement");
  return block;
}

}  // namespace memshift::jinja
