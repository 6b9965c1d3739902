// Tells a prompt's instructions from its notes by their wording. It knows English, and only the
// commonest words of a few other languages. A note that reads like an order counts as one, which
// costs only the time to compute it.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "core/text/words/text_units.h"

namespace memshift {

// Whether a note opens with an order, or speaks of the answers that someone wants.
bool SaysHowToAnswer(std::string_view note);

// For each unit, whether it gives an order, defines a tool or shows an example, or stands among
// such units or under a heading that announces them. Time is linear.
std::vector<bool> FindInstructions(std::string_view text, std::span<const TextUnit> units);

}  // namespace memshift
