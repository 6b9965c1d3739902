#pragma once

#include <string>

#include "absl/status/statusor.h"

namespace memshift {

// A structural tag of core/text/chat/answer_grammar.h, in the grammar language of llama.cpp.
absl::StatusOr<std::string> ToGbnf(const std::string& tag);

}  // namespace memshift
