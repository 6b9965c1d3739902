#include "core/session/baselines.h"

#include <algorithm>
#include <cmath>

namespace memshift {
namespace {

constexpr int kSinks = 4;
constexpr double kH2oRecentShare = 0.85;  // The paper's half has a fifth more KL on tau-bench.
constexpr int kSnapReach = 3;             // on either side

template <typename Score>
Ranking RankBy(const Pruning& pruning, const Score& score) {
  std::vector<float> scores(pruning.candidates.size());
  std::ranges::transform(pruning.candidates, scores.begin(), score);
  return RankEach(pruning.candidates, scores);
}

}  // namespace

absl::StatusOr<Ranking> RankStreamingLlm(const Pruning& pruning) {
  return RankBy(pruning, [](int token) -> float { return token < kSinks ? INFINITY : token; });
}

absl::StatusOr<Ranking> RankSnapKv(const Pruning& pruning) {
  const int entries = pruning.seen.live.size();
  return RankBy(pruning, [&](int token) -> float {
    const int entry =
        std::ranges::lower_bound(pruning.seen.live, token) - pruning.seen.live.begin();
    if (entry >= entries - kSnapWindow) return INFINITY;
    const auto scores = pruning.seen.watched.begin();
    return *std::max_element(scores + std::max(0, entry - kSnapReach),
                             scores + std::min(entries - kSnapWindow, entry + kSnapReach + 1));
  });
}

absl::StatusOr<Ranking> RankH2o(const Pruning& pruning) {
  const auto recent = pruning.candidates.last(pruning.room * kH2oRecentShare);
  return RankBy(pruning, [&](int token) -> float {
    return !recent.empty() && token >= recent.front() ? INFINITY
                                                      : pruning.session.places[token].attention;
  });
}

void AccumulateAttention(const Observation& seen, Session& session) {
  for (size_t i = 0; i < seen.live.size(); ++i) {
    session.places[seen.live[i]].attention += seen.watched[i];
  }
}

}  // namespace memshift
