#include "services/memory_store/search/ranking.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

// BM25's usual constants: how soon repeats stop counting, and how much a note's length does.
constexpr double kK1 = 1.2;
constexpr double kB = 0.75;

}  // namespace

// score = sum over the query's words of idf * f * (k1 + 1) / (f + k1 * (1 - b + b * length /
// mean)), where idf = ln(1 + (N - n + 0.5) / (n + 0.5)), and n of the owner's N notes hold the
// word.
absl::StatusOr<std::vector<RankedNote>> ScoreNotes(const RecordReader& records,
                                                   const OwnerName& owner, const std::string& query,
                                                   const Interrupt& interrupt) {
  ASSIGN_OR_RETURN(const Totals totals, records.Indexed(owner));
  const double notes = totals.notes;
  const double words = totals.size;

  absl::flat_hash_map<std::string, double> scores;
  std::vector<RankedNote> matches;
  const auto add_match = [&](Posting posting) -> absl::StatusOr<bool> {
    const double count = posting.count;
    const double relative_length = posting.words * notes / words;
    matches.push_back({std::string(posting.id),
                       count * (kK1 + 1) / (count + kK1 * (1 - kB + kB * relative_length))});
    if (matches.size() % 4096 == 0) RETURN_IF_ERROR(interrupt());
    return true;
  };
  for (const auto& [term, repeats] : CountTerms(owner.prefix(), query)) {
    RETURN_IF_ERROR(interrupt());
    RETURN_IF_ERROR(records.ListPostings(owner, term, add_match));
    const double idf = std::log1p((notes - matches.size() + 0.5) / (matches.size() + 0.5));
    for (RankedNote& match : matches) scores[std::move(match.id)] += idf * match.score;
    matches.clear();
  }

  for (const auto& [id, score] : scores) matches.push_back({id, score});
  return matches;
}

}  // namespace memshift
