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
      {"recall", RankForRecall, kIntent, RememberIntent, false, true},
      {"recall-learned", RankForRecallByHead, kIntent, RememberIntent, true, true},
      {"intentkv", RankByIntent, kIntent, RememberIntent},
      {"intentkv-learned", RankByHead, kIntent, RememberIntent, true},
      {"streamingllm", RankStreamingLlm},
      {"snapkv", RankSnapKv, {Watch::Kind::kAttention, kSnapWindow}},
      {"h2o", RankH2o, {Watch::Kind::kAttention, INT32_MAX}, AccumulateAttention},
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
  for (size_t i = 0; i < candidates.size(); ++i) ranking[i] = {candidates[i], scores[i]};
  return ranking;
}

void KeepBest(Ranking ranking, const std::function<bool(int token)>& eligible, int budget,
              std::vector<bool>& kept) {
  // The later wins a tie.
  std::ranges::sort(ranking, std::greater(), [](const RankedToken& ranked) {
    return std::pair(std::isnan(ranked.score) ? -INFINITY : ranked.score, ranked.token);
  });
  int room = budget - std::ranges::count(kept, true);
  for (auto next = ranking.begin(); next != ranking.end() && room > 0; ++next) {
    if (kept[next->token] || !eligible(next->token)) continue;
    kept[next->token] = true;
    --room;
  }
}

}  // namespace memshift
