#include "core/reuse/policies.h"

#include <algorithm>
#include <cmath>

namespace memshift {

void AddHighestScores(std::span<const float> scores, Repair& repair) {
  std::vector<std::pair<float, int32_t>> others;
  for (int32_t token = 0; token < scores.size(); ++token) {
    if (std::ranges::binary_search(repair.probes, token)) continue;
    others.emplace_back(std::isnan(scores[token]) ? 0 : -scores[token], token);
  }
  const int wanted = ProbeCount(repair.ratio, scores.size()) - std::ssize(repair.probes);
  const auto end = others.begin() + std::max(0, wanted);
  std::ranges::nth_element(others, end);
  for (auto other = others.begin(); other != end; ++other) repair.probes.push_back(other->second);
  std::ranges::sort(repair.probes);
}

absl::Status AddMostAttended(Repair& repair) {
  RETURN_IF_ERROR(repair.attend());
  std::vector<float> scores;
  for (const ReusedChunk& reuse : repair.chunks) {
    scores.insert(scores.end(), reuse.attention.begin(), reuse.attention.end());
  }
  AddHighestScores(scores, repair);
  return absl::OkStatus();
}

std::vector<Regression> SplitIntoGroups(const Repair& repair) {
  int64_t tokens = 0;
  for (const ReusedChunk& reuse : repair.chunks) tokens += reuse.chunk->tokens();
  const int count = (ProbeCount(repair.ratio, tokens) + kMostSamples - 1) / kMostSamples;
  std::vector<Regression> groups(count);
  for (int i = 0; i < count; ++i) {
    groups[i].first_token = i * tokens / count;
    groups[i].tokens = (i + 1) * tokens / count - groups[i].first_token;
  }
  return groups;
}

void Regress(const FitKernel& kernel, int feature_layer, Repair& repair) {
  for (Regression& group : SplitIntoGroups(repair)) {
    const auto first = std::ranges::lower_bound(repair.probes, group.first_token);
    const int64_t probes =
        std::ranges::lower_bound(repair.probes, group.first_token + group.tokens) - first;
    if (probes == 0 || probes == group.tokens) continue;
    // Rounding up in each note, or the question's attention, can crowd a group.
    const int64_t samples = std::min<int64_t>(probes, kMostSamples);
    for (int i = 0; i < samples; ++i) group.samples.push_back(first[i * probes / samples]);
    group.kernel = kernel;
    group.feature_layer = feature_layer;
    repair.regressions.push_back(std::move(group));
  }
}

}  // namespace memshift
