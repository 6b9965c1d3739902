#include "core/session/recall.h"

#include <algorithm>

#include "core/session/intent.h"

namespace memshift {
namespace {

constexpr double kLatestShare = 0.75;  // of the room
// A token scores as the best within this many on either side, so that a value stays whole.
constexpr int kNeighbours = 4;

}  // namespace

Ranking WithLatestFirst(const Pruning& pruning, Ranking ranking) {
  int left = pruning.room * kLatestShare;
  for (int token = pruning.fixed.size() - 1; token >= 0 && left > 0; --token) {
    if (pruning.fixed[token]) continue;
    ranking.push_back({token, INFINITY});
    --left;
  }
  return ranking;
}

absl::StatusOr<Ranking> RankForRecall(const Pruning& pruning) {
  const Session& session = pruning.session;
  ASSIGN_OR_RETURN(
      const std::vector<float> paid,
      pruning.tier.AttentionTo(session.places, pruning.fixed, session.intents.back().rows));
  const int size = paid.size();
  Ranking ranking(size);
  for (int token = 0; token < size; ++token) {
    ranking[token] = {token,
                      *std::max_element(paid.begin() + std::max(0, token - kNeighbours),
                                        paid.begin() + std::min(size, token + kNeighbours + 1))};
  }
  return WithLatestFirst(pruning, std::move(ranking));
}

absl::StatusOr<Ranking> RankForRecallByHead(const Pruning& pruning) {
  ASSIGN_OR_RETURN(Ranking ranking, pruning.candidates.empty() ? Ranking() : RankByHead(pruning));
  return WithLatestFirst(pruning, std::move(ranking));
}

}  // namespace memshift
