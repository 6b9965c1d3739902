// A retention rule ranks a session's tokens. The turn keeps the fixed ones, and then the best of
// the rest that fit the budget. One kept set serves all layers and heads.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/session/context.h"

namespace memshift {

// Consecutive tokens that are kept or dropped together.
struct RankedSpan {
  int first;
  int tokens;
  float score;
};
using Ranking = std::vector<RankedSpan>;

// What a pass has shown.
struct Observation {
  std::span<const int32_t> live;   // the tokens of its slot map
  std::span<const float> watched;  // as in Sequence
  int head_dim;
};

// What a rule sees after a pass that leaves too many rows live.
struct Pruning {
  const SessionContext& context;
  const Session& session;
  const Observation& seen;
  std::span<const int32_t> candidates;  // the live tokens that are not fixed; at least one
  int room;                             // how many of those can stay
  int latest;                           // where the pass's latest message starts
  std::string tenant;
};

struct Retention {
  static constexpr int kLatestMessage = -1;  // as Watch::rows

  std::string_view name;
  // A rule has one of these two. The first ranks dropped tokens too, before the pass, so that the
  // best of them are recalled for it.
  std::function<Ranking(const Transcript&, const Spelling&)> rank_ahead;
  std::function<absl::StatusOr<Ranking>(const Pruning&)> rank;
  Watch watch;
  // Learns from a pass, whether or not anything is dropped after it. May be null.
  void (*observe)(const Observation& seen, Session& session) = nullptr;
  bool needs_head = false;
};

std::span<const Retention> Retentions();  // The first is the default.
// Also takes "default". An unknown name is INVALID_ARGUMENT, with the names that exist.
absl::StatusOr<const Retention*> FindRetention(const std::string& name);

// Each candidate alone, with its score.
Ranking RankEach(std::span<const int32_t> candidates, std::span<const float> scores);

// Adds the best spans to `kept` while it stays within `budget`. `eligible` says which tokens can
// be.
void KeepBest(Ranking ranking, const std::function<bool(int token)>& eligible, int budget,
              std::vector<bool>& kept);

}  // namespace memshift
