// The published methods. r is the ratio, and b = ceil(r * tokens) in each note.
#include <algorithm>

#include "core/reuse/policies.h"

namespace memshift {

// Stored KV as it is, rotated to its place.
absl::Status PlanNaive(Repair& /*repair*/) { return absl::OkStatus(); }

// EPIC: each note's first b tokens.
absl::Status PlanEpic(Repair& repair) {
  int first = 0;
  for (const ReusedChunk& reuse : repair.chunks) {
    const int count = ProbeCount(repair.ratio, reuse.chunk->tokens());
    for (int token = 0; token < count; ++token) repair.probes.push_back(first + token);
    first += reuse.chunk->tokens();
  }
  return absl::OkStatus();
}

// CacheBlend: the top r of all reused tokens by |fresh V - stored V| at layer 1.
absl::Status PlanCacheBlend(Repair& repair) {
  RETURN_IF_ERROR(repair.scout());
  std::vector<float> scores;
  for (const ReusedChunk& reuse : repair.chunks) {
    scores.insert(scores.end(), reuse.divergence[kValue].begin(), reuse.divergence[kValue].end());
  }
  AddHighestScores(scores, repair);
  return absl::OkStatus();
}

// ProphetKV: the top r by the question's attention to the stored KV, over all layers and heads.
absl::Status PlanProphetKv(Repair& repair) { return AddMostAttended(repair); }

// AgentKVShift (arXiv 2607.21604). For each side, with d[j] = |fresh - stored| at layer 1:
//   S      = the b tokens of largest d; both sides' S are computed
//   row[j] = stored[j] + min(d[j], 1) * mean over S of (fresh - stored)
// The paper leaves open whether the mean is taken before RoPE. Here it is: after RoPE, the fast
// dimensions of different positions cancel.
absl::Status PlanAgentKvShift(Repair& repair) {
  RETURN_IF_ERROR(repair.scout());
  int first = 0;
  for (ReusedChunk& reuse : repair.chunks) {
    const int count = ProbeCount(repair.ratio, reuse.chunk->tokens());
    for (int token = 0; token < reuse.chunk->tokens(); ++token) {
      for (int side = 0; side < kSides; ++side) {
        if (reuse.ranks[side][token] < count) reuse.samples[side].push_back(token);
        reuse.weights.push_back(std::min(reuse.divergence[side][token], 1.0F));
      }
      if (std::min(reuse.ranks[kKey][token], reuse.ranks[kValue][token]) < count) {
        repair.probes.push_back(first + token);
      }
    }
    first += reuse.chunk->tokens();
  }
  return absl::OkStatus();
}

}  // namespace memshift
