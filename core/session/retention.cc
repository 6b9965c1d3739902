#include "core/session/retention.h"

#include <algorithm>
#include <cmath>

#include "core/session/baselines.h"
#include "core/session/intent.h"
#include "core/session/recall.h"
#include "fmt/ranges.h"

namespace memshift {

std::span<const Retention> Retentions() {
  constexpr Watch kIntent{Watch::Kind::kMeanQuery, Retention::kLatestMessage};
  static const auto* const rules = new std::vector<Retention>{
      {"recall", RankForRecall},
      {"intentkv", nullptr, RankByIntent, kIntent, RememberIntent},
      {"intentkv-learned", nullptr, RankByHead, kIntent, RememberIntent, true},
      {"streamingllm", nullptr, RankStreamingLlm},
      {"snapkv", nullptr, RankSnapKv, {Watch::Kind::kAttention, kSnapWindow}},
      {"h2o", nullptr, RankH2o, {Watch::Kind::kAttention, INT32_MAX}, AccumulateAttention},
  };
  return *rules;
}

absl::StatusOr<const Retention*> FindRetention(const std::string& name) {
  std::vector<std::string_view> names;
  for (const Retention& rule : Retentions()) {
    if (rule.name == name || name == "default") return &rule;
    names.push_back(rule.name);
  }
  return InvalidArgument("unknown retention \"{:.64}\": use one of {}", name,
                         fmt::join(names, ", "));
}

Ranking RankEach(std::span<const int32_t> candidates, std::span<const float> scores) {
  Ranking ranking(candidates.size());
  for (size_t i = 0; i < candidates.size(); ++i) ranking[i] = {candidates[i], 1, scores[i]};
  return ranking;
}

void KeepBest(Ranking ranking, const std::function<bool(int token)>& eligible, int budget,
              std::vector<bool>& kept) {
  // The later wins a tie.
  std::ranges::sort(ranking, std::greater(), [](const RankedSpan& span) {
    return std::pair(std::isnan(span.score) ? -INFINITY : span.score, span.first);
  });
  int room = budget - std::ranges::count(kept, true);
  std::vector<int> added;
  for (const auto& [first, tokens, score] : ranking) {
    if (room <= 0) return;
    added.clear();
    for (int token = first; token < std::min<int>(first + tokens, kept.size()); ++token) {
      if (!kept[token] && eligible(token)) added.push_back(token);
    }
    if (added.size() > room) continue;
    for (const int token : added) kept[token] = true;
    room -= added.size();
  }
}

}  // namespace memshift
