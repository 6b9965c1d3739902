// The default rule. It loses no row, so it only chooses those that need not be fetched: the latest,
// and then what the session's query memory attends to, in either tier.
#pragma once

#include "core/session/retention.h"

namespace memshift {

absl::StatusOr<Ranking> RankForRecall(const Pruning& pruning);

// The same with the context's head, which ranks only live tokens.
absl::StatusOr<Ranking> RankForRecallByHead(const Pruning& pruning);

// Adds the latest tokens above all of a ranking.
Ranking WithLatestFirst(const Pruning& pruning, Ranking ranking);

}  // namespace memshift
