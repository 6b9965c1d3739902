// The published rules that IntentKV is compared with. Attention is summed over layers and heads.
#pragma once

#include "core/session/retention.h"

namespace memshift {

// The first 4 tokens, which draw idle attention, and then the latest (arXiv 2309.17453).
absl::StatusOr<Ranking> RankStreamingLlm(const Pruning& pruning);

// The last 32 tokens and what they attend to, max-pooled over 7 neighbours (arXiv 2404.14469).
inline constexpr int kSnapWindow = 32;
absl::StatusOr<Ranking> RankSnapKv(const Pruning& pruning);

// Most of the room for the latest tokens, and the rest for those that have had the most attention
// (arXiv 2306.14048).
absl::StatusOr<Ranking> RankH2o(const Pruning& pruning);
void AccumulateAttention(const Observation& seen, Session& session);

}  // namespace memshift
