// Nearness in meaning, from the model's own input embeddings. It needs no second model and no pass,
// and knows every language that the model does.
#pragma once

#include <span>
#include <vector>

#include "core/model/model.h"
#include "core/text/tokenizer/token.h"

namespace memshift {

// A score for each text: the sum over the `asked` tokens of the square of how far the text's
// nearest token stands out among those of all the texts.
absl::StatusOr<std::vector<double>> NearnessInMeaning(
    const Model& model, std::span<const TokenId> asked,
    std::span<const std::span<const TokenId>> texts);

}  // namespace memshift
