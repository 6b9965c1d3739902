#pragma once

#include <random>
#include <string>

#include "core/text/tokenizer/tokenizer.h"

namespace memshift {

// Seeded sentences that come to about `tokens` tokens, and end in a newline. Speed depends on a
// text's length and not on its sense.
absl::StatusOr<std::string> SyntheticText(const Tokenizer& tokenizer, int tokens,
                                          std::mt19937& random);

}  // namespace memshift
