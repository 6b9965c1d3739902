// A retention rule ranks a session's tokens. The turn keeps the fixed ones, and then the best of
// the rest that fit the budget. One kept set serves all layers and heads.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "core/session/second_tier.h"

namespace memshift {

struct RankedToken {
  int token;
  float score;
};
using Ranking = std::vector<RankedToken>;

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
  SecondTier& tier;
  const std::vector<bool>& fixed;  // of each token
  const Observation& seen;
  std::span<const int32_t> candidates;  // the live tokens that are not fixed
  int room;                             // how many more than the fixed ones can be live
  int latest;                           // where the pass's latest message starts
  std::string tenant;
};

struct Retention {
  static constexpr int kLatestMessage = -1;  // as Watch::rows

  std::string_view name;
  // Without a second tier there is at least one candidate. With one it may rank dead tokens too.
  std::function<absl::StatusOr<Ranking>(const Pruning&)> rank;
  Watch watch;
  // Learns from a pass, whether or not anything is dropped after it. May be null.
  void (*observe)(const Observation& seen, Session& session) = nullptr;
  bool needs_head = false;
  bool has_second_tier = false;  // Attention still reads the rows that it drops.
};

std::span<const Retention> Retentions();  // The first is the default.
// Also takes "default". An unknown name is INVALID_ARGUMENT, with the names that exist.
absl::StatusOr<const Retention*> FindRetention(const std::string& name);

// Each candidate alone, with its score.
Ranking RankEach(std::span<const int32_t> candidates, std::span<const float> scores);

// Adds the best `eligible` tokens to `kept` while it stays within `budget`.
void KeepBest(Ranking ranking, const std::function<bool(int token)>& eligible, int budget,
              std::vector<bool>& kept);

}  // namespace memshift
