// How much each reused token matters to the answer, guessed from the prompt's tokens alone.
#pragma once

#include <vector>

#include "core/reuse/method.h"

namespace memshift {

// One for each reused token. They are positive, and sum to 1.
std::vector<double> EstimateNeed(const Repair& repair);

}  // namespace memshift
