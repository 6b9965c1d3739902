// Counts of notes and of their size. Each is spread over a row for each stripe, so that parallel
// writes seldom share one.
#pragma once

#include <string>

#include "services/memory_store/database.h"

namespace memshift {

struct Totals {
  int64_t notes = 0;
  int64_t size = 0;
};

template <typename Map>
std::vector<std::string> KeysOf(const Map& changes) {
  std::vector<std::string> keys;
  keys.reserve(changes.size());
  for (const auto& change : changes) keys.push_back(change.first);
  return keys;
}

// `key` ends in a stripe that the caller holds.
absl::Status AddToTotals(const RowReader& rows, const std::string& key, int64_t notes, int64_t size,
                         rocksdb::WriteBatch& batch);

absl::StatusOr<Totals> SumTotals(const RowReader& rows, const std::string& prefix);

}  // namespace memshift
