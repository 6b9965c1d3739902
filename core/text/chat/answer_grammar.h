// What an answer may be, as one of XGrammar's structural tags. The built-in engine and vLLM take
// that as it is, and core/text/chat/gbnf.h writes it for llama-server.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/text/chat/answer_format.h"
#include "core/text/chat/tools.h"

namespace memshift {

// These three give parts of a tag. INVALID_ARGUMENT says what the schema or the pattern has.
absl::StatusOr<OrderedJson> GrammarOfSchema(const OrderedJson& schema);
absl::StatusOr<OrderedJson> GrammarOfPattern(const std::string& pattern);
OrderedJson GrammarOfChoices(const std::vector<std::string>& choices);
// One call, less its call_open. Unless the tool is strict, the arguments are held to as much of its
// schema as they can be.
absl::StatusOr<OrderedJson> GrammarOfCall(const CallFormat& format, const Tool& tool);

struct AnswerRules {
  bool is_free() const { return calls.empty() && !text; }

  std::vector<OrderedJson> calls;  // of GrammarOfCall; empty if calls are free, or not offered
  bool must_call = false;
  std::optional<OrderedJson> text;  // unset if it is free
};

// The text of the tag. A thought is always free.
std::string AnswerGrammar(const AnswerFormat& format, AnswerStart start, const AnswerRules& rules);

}  // namespace memshift
