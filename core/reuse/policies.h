// The plans of the reuse methods, and the pieces that they share.
#pragma once

#include <span>
#include <vector>

#include "core/reuse/method.h"

namespace memshift {

// published.cc
absl::Status PlanNaive(Repair& repair);
absl::Status PlanEpic(Repair& repair);
absl::Status PlanCacheBlend(Repair& repair);
absl::Status PlanProphetKv(Repair& repair);
absl::Status PlanAgentKvShift(Repair& repair);

// even.cc
absl::Status PlanShift(Repair& repair);
absl::Status PlanFit(Repair& repair);
absl::Status PlanMix(Repair& repair);

// cover.cc
absl::Status PlanCover(Repair& repair);

// policies.cc

// Adds the tokens of highest score to the probes, the earlier winning a tie, until the probes are
// the ratio's share of all reused tokens. `scores` has one for each of those.
void AddHighestScores(std::span<const float> scores, Repair& repair);

// The same by the question's attention, which takes a pass.
absl::Status AddMostAttended(Repair& repair);

// Equal stretches of the reused tokens, as few as leave each at most kMostSamples probes at the
// ratio. They have no samples yet.
std::vector<Regression> SplitIntoGroups(const Repair& repair);

// Corrects each such stretch by a regression from its probes.
void Regress(const FitKernel& kernel, int feature_layer, Repair& repair);

}  // namespace memshift
