// An inverted index of each owner's notes, kept in the notes' own database and write batches.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "services/memory_store/database.h"
#include "services/memory_store/keys.h"

namespace memshift {

// Adds the index's rows to a write batch. The caller holds the stripe of each note it names until
// the batch is written.
class IndexUpdate {
 public:
  IndexUpdate(const RowReader& rows, rocksdb::WriteBatch& batch) : rows_(rows), batch_(batch) {}

  // Removes a note as the database has it. Comes before any Add of the same note.
  absl::Status Remove(const std::string& owner_prefix, const std::string& id);
  absl::Status Add(const std::string& owner_prefix, const std::string& id, const std::string& text);

  // Call once, last.
  absl::Status Finish();

 private:
  struct Change {
    int64_t notes = 0;
    int64_t words = 0;
  };

  const RowReader& rows_;
  rocksdb::WriteBatch& batch_;
  std::map<std::string, Change> changes_;  // By the key of a stripe's totals.
};

struct RankedNote {
  std::string id;
  double score = 0;

  // The best is the greatest, and of two equals that with the first id.
  bool operator<(const RankedNote& other) const {
    return std::tie(score, other.id) < std::tie(other.score, id);
  }
};

// The BM25 score of each of the owner's notes that has a word of the query, in no order. It reads
// only those words' postings.
absl::StatusOr<std::vector<RankedNote>> ScoreNotes(const RowReader& rows,
                                                   const std::string& owner_prefix,
                                                   const std::string& query,
                                                   const Interrupt& interrupt);

}  // namespace memshift
