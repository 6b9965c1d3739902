// The guess stands in for the question's attention, which would cost a pass to measure. It is
// log-linear in a few cues, with weights fitted to that attention on the development conversations.
#include "core/reuse/need.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "core/reuse/question.h"

namespace memshift {
namespace {

// Where a token stands.
constexpr double kReach = 20;  // in tokens: nearer than this, distances count much the same
constexpr double kNearQuestion = 0.57;
constexpr double kNearFirstNote = 0.76;
constexpr double kOpensNote = 0.71;
constexpr double kClosesNotes = 1;

// What it and its note have in common with the question.
constexpr double kIsAsked = 0.35;
constexpr double kFollowsAsked = 1.25;  // A model copies what follows the words it was given.
constexpr double kTrailsAsked = 0.73;
constexpr double kTrailFades = 0.9;  // with each token
constexpr double kNoteIsAsked = 0.54;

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

double PlaceCues(const Repair& repair, const ReusedChunk& reuse, int at) {
  const double to_end = repair.prompt.size() - at;
  const double from_first_note = at - repair.chunks.front().first_position;
  const double to_last_token = EndOf(repair.chunks.back()) - 1 - at;
  return -kNearQuestion * std::log(kReach + to_end) -
         kNearFirstNote * std::log(kReach + from_first_note) +
         kOpensNote * std::exp((reuse.first_position - at) / kReach) +
         kClosesNotes * std::exp(-2 * to_last_token / kReach);
}

}  // namespace

std::vector<double> EstimateNeed(const Repair& repair) {
  const Overlap overlap = OverlapWithQuestion(repair);
  std::vector<double> cued;
  std::vector<double> plain;
  for (size_t note = 0; note < repair.chunks.size(); ++note) {
    const ReusedChunk& reuse = repair.chunks[note];
    double previous = 0;
    double trail = 0;
    for (int at = reuse.first_position; at < EndOf(reuse); ++at) {
      const auto found = overlap.rarities.find(repair.prompt[at]);
      const bool is_asked = found != overlap.rarities.end();
      cued.push_back(std::exp(PlaceCues(repair, reuse, at) + (is_asked ? kIsAsked : 0) +
                              kFollowsAsked * previous + kTrailsAsked * std::log1p(trail) +
                              kNoteIsAsked * overlap.relevance[note]));
      plain.push_back(1 / (kReach + (repair.prompt.size() - at)));
      previous = is_asked ? found->second : 0;
      trail = (trail + previous) * kTrailFades;
    }
  }
  const double cued_share = (1 - kPlainShare) / std::accumulate(cued.begin(), cued.end(), 0.0);
  const double plain_share = kPlainShare / std::accumulate(plain.begin(), plain.end(), 0.0);
  for (size_t i = 0; i < cued.size(); ++i) cued[i] = cued_share * cued[i] + plain_share * plain[i];
  return cued;
}

}  // namespace memshift
