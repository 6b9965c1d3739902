#include "services/memory_store/keyword_index.h"

#include <cmath>

#include "absl/container/flat_hash_map.h"
#include "core/text/stems.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/totals.h"

namespace memshift {
namespace {

// BM25's usual constants: how soon repeats stop counting, and how much a note's length does.
constexpr double kK1 = 1.2;
constexpr double kB = 0.75;

std::map<uint64_t, uint32_t> CountTerms(const IndexKeys& keys, const std::string& text) {
  std::map<uint64_t, uint32_t> counts;
  ForEachWord(text, [&](std::string_view word) { ++counts[keys.Term(word)]; });
  return counts;
}

std::string TotalsKey(const IndexKeys& keys, const std::string& owner_prefix,
                      const std::string& id) {
  return keys.TotalsPrefix() + static_cast<char>(StripeOf(NoteKey(owner_prefix, id)));
}

}  // namespace

absl::Status IndexUpdate::Remove(const std::string& owner_prefix, const std::string& id) {
  const IndexKeys keys(owner_prefix);
  // The stored list, and not the old text, says what to delete: a newer Unicode table or stemmer
  // may split that text in another way.
  ASSIGN_OR_RETURN(const auto list, rows_.Get(keys.TermList(id)));
  if (!list) return absl::OkStatus();
  ByteReader reader(*list);
  Change& change = changes_[TotalsKey(keys, owner_prefix, id)];
  change.notes -= 1;
  change.words -= reader.Integer<uint32_t>();
  while (!reader.rest().empty()) {
    RETURN_IF_ERROR(FromRocks(batch_.Delete(keys.Posting(reader.Integer<uint64_t>(), id))));
  }
  return FromRocks(batch_.Delete(keys.TermList(id)));
}

absl::Status IndexUpdate::Add(const std::string& owner_prefix, const std::string& id,
                              const std::string& text) {
  const IndexKeys keys(owner_prefix);
  const std::map<uint64_t, uint32_t> counts = CountTerms(keys, text);
  uint32_t words = 0;
  for (const auto& [term, count] : counts) words += count;
  Change& change = changes_[TotalsKey(keys, owner_prefix, id)];
  change.notes += 1;
  change.words += words;

  std::string list;
  AppendInteger(list, words);
  for (const auto& [term, count] : counts) {
    AppendInteger(list, term);
    std::string posting;
    AppendInteger(posting, count);
    AppendInteger(posting, words);
    RETURN_IF_ERROR(FromRocks(batch_.Put(keys.Posting(term, id), posting)));
  }
  return FromRocks(batch_.Put(keys.TermList(id), list));
}

absl::Status IndexUpdate::Finish() {
  RETURN_IF_ERROR(rows_.Expect(KeysOf(changes_)));
  for (const auto& [key, change] : changes_) {
    RETURN_IF_ERROR(AddToTotals(rows_, key, change.notes, change.words, batch_));
  }
  return absl::OkStatus();
}

// score = sum over the query's words of idf * f * (k1 + 1) / (f + k1 * (1 - b + b * length /
// mean)), where idf = ln(1 + (N - n + 0.5) / (n + 0.5)), and n of the owner's N notes hold the
// word.
absl::StatusOr<std::vector<RankedNote>> ScoreNotes(const RowReader& rows,
                                                   const std::string& owner_prefix,
                                                   const std::string& query,
                                                   const Interrupt& interrupt) {
  const IndexKeys keys(owner_prefix);
  ASSIGN_OR_RETURN(const Totals totals, SumTotals(rows, keys.TotalsPrefix()));
  const double notes = totals.notes;
  const double words = totals.size;

  absl::flat_hash_map<std::string, double> scores;
  std::vector<RankedNote> matches;
  const auto add_match = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
    ByteReader posting(value);
    const double count = posting.Integer<uint32_t>();
    const double relative_length = posting.Integer<uint32_t>() * notes / words;
    matches.push_back(
        {std::string(id), count * (kK1 + 1) / (count + kK1 * (1 - kB + kB * relative_length))});
    if (matches.size() % 4096 == 0) RETURN_IF_ERROR(interrupt());
    return true;
  };
  for (const auto& [term, repeats] : CountTerms(keys, query)) {
    RETURN_IF_ERROR(interrupt());
    RETURN_IF_ERROR(rows.Scan(keys.Posting(term, ""), "", add_match));
    const double idf = std::log1p((notes - matches.size() + 0.5) / (matches.size() + 0.5));
    for (RankedNote& match : matches) scores[std::move(match.id)] += idf * match.score;
    matches.clear();
  }

  for (const auto& [id, score] : scores) matches.push_back({id, score});
  return matches;
}

}  // namespace memshift
