#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "services/memory_store/records/records.h"

namespace memshift {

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
absl::StatusOr<std::vector<RankedNote>> ScoreNotes(const RecordReader& records,
                                                   const OwnerName& owner, const std::string& query,
                                                   const Interrupt& interrupt);

}  // namespace memshift
