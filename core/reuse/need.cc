// The guess stands in for the question's attention, which would cost a pass to measure. It is
// log-linear in a few cues, with weights fitted to that attention.
#include "core/reuse/need.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/reuse/question.h"

namespace memshift {
namespace {

constexpr double kNear = 20;         // in tokens: nearer than this, distances count much the same
constexpr double kTrailFades = 0.9;  // with each token

// This much of the need goes by nearness to the question alone, for when the cues mislead.
constexpr double kPlainShare = 0.4;

// The question's tokens that stand in notes, each with its rarity: near 1 if one note of many has
// it, and near 0 if all do.
using Rarities = absl::flat_hash_map<TokenId, double>;

int EndOf(const ReusedChunk& reuse) { return reuse.first_position + reuse.chunk->tokens(); }

struct Overlap {
  Rarities rarities;
  std::vector<double> relevance;  // of each note, from 0 to 1
};

Overlap OverlapWithQuestion(const Repair& repair) {
  const size_t after_notes = repair.prompt.size() - EndOf(repair.chunks.back());
  const auto question = repair.prompt.last(std::min<size_t>(after_notes, kQuestionTokens));
  const absl::flat_hash_set<TokenId> asked(question.begin(), question.end());

  Overlap overlap;
  std::vector<std::vector<TokenId>> shared;
  for (const ReusedChunk& reuse : repair.chunks) {
    std::vector<TokenId>& own = shared.emplace_back();
    for (int at = reuse.first_position; at < EndOf(reuse); ++at) {
      const TokenId token = repair.prompt[at];
      if (!asked.contains(token) || std::ranges::count(own, token) > 0) continue;
      own.push_back(token);
      ++overlap.rarities[token];
    }
  }
  const double notes = repair.chunks.size() + 1;
  for (auto& [token, count] : overlap.rarities) count = std::log(notes / count) / std::log(notes);

  for (const std::vector<TokenId>& own : shared) {
    double& sum = overlap.relevance.emplace_back();
    for (const TokenId token : own) sum += overlap.rarities[token];
  }
  if (const double most = std::ranges::max(overlap.relevance); most > 0) {
    for (double& relevance : overlap.relevance) relevance /= most;
  }
  return overlap;
}

}  // namespace

std::vector<NeedCues> FindNeedCues(const Repair& repair) {
  const Overlap overlap = OverlapWithQuestion(repair);
  std::vector<NeedCues> cues;
  for (size_t note = 0; note < repair.chunks.size(); ++note) {
    const ReusedChunk& reuse = repair.chunks[note];
    double previous = 0;
    double trail = 0;
    for (int at = reuse.first_position; at < EndOf(reuse); ++at) {
      const auto found = overlap.rarities.find(repair.prompt[at]);
      const bool is_asked = found != overlap.rarities.end();
      cues.push_back({std::log(kNear + (repair.prompt.size() - at)),
                      std::log(kNear + (at - repair.chunks.front().first_position)),
                      std::exp((reuse.first_position - at) / kNear),
                      std::exp(-2 * (EndOf(repair.chunks.back()) - 1 - at) / kNear),
                      is_asked ? 1.0 : 0.0, previous, std::log1p(trail), overlap.relevance[note]});
      previous = is_asked ? found->second : 0;
      trail = (trail + previous) * kTrailFades;
    }
  }
  return cues;
}

std::vector<double> EstimateNeed(const Repair& repair) {
  std::vector<double> cued;
  std::vector<double> plain;
  for (const NeedCues& cues : FindNeedCues(repair)) {
    cued.push_back(
        std::exp(std::inner_product(cues.begin(), cues.end(), kNeedWeights.begin(), 0.0)));
    plain.push_back(std::exp(-cues[0]));
  }
  const double cued_share = (1 - kPlainShare) / std::accumulate(cued.begin(), cued.end(), 0.0);
  const double plain_share = kPlainShare / std::accumulate(plain.begin(), plain.end(), 0.0);
  for (size_t i = 0; i < cued.size(); ++i) cued[i] = cued_share * cued[i] + plain_share * plain[i];
  return cued;
}

}  // namespace memshift
