// How much each reused token matters to the answer, guessed from the prompt's tokens alone.
#pragma once

#include <array>
#include <vector>

#include "core/reuse/method.h"

namespace memshift {

// What the guess is made from, for one token. In order, it has:
// - the logarithms of its distances to the prompt's end and from the first note;
// - its nearness to its note's start, and to the last note's end;
// - whether the question has it;
// - the rarity of the question's token that it follows, since a model copies what follows the words
//   it was given, and the fading trail of all such;
// - how much of the question its note has.
using NeedCues = std::array<double, 8>;
std::vector<NeedCues> FindNeedCues(const Repair& repair);

// eval/training/fit_cues.py arrives at others; docs/reference/reuse.md says why these stay.
inline constexpr NeedCues kNeedWeights{-0.57, -0.76, 0.71, 1, 0.35, 1.25, 0.73, 0.54};

// One for each reused token. They are positive, and sum to 1.
std::vector<double> EstimateNeed(const Repair& repair);

}  // namespace memshift
