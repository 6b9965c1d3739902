// IntentKV (arXiv 2606.09916). With Enc the mean query of the latest message, after RoPE:
//   M      = exp(-0.5) M + Enc, and then each [layer, head] row to unit length
//   rule_j = the sum over layers and heads of softmax over the candidates of (M . K_j / sqrt(D))
#pragma once

#include "core/session/retention.h"

namespace memshift {

void RememberIntent(const Observation& seen, Session& session);

absl::StatusOr<Ranking> RankByIntent(const Pruning& pruning);

// The same, corrected by the context's head.
absl::StatusOr<Ranking> RankByHead(const Pruning& pruning);
absl::StatusOr<HeadInputs> GatherHeadInputs(const Pruning& pruning);

}  // namespace memshift
