#pragma once

#include <vector>

#include "core/reuse/prefill.h"

namespace memshift {

// For each token of `now`, the token of `before` that it repeats, or -1. The two may differ in
// their memories and in what separates those. At any other difference the matching ends.
std::vector<int32_t> AlignPastMemories(const Prompt& before, const Prompt& now);

}  // namespace memshift
