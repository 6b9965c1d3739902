#pragma once

#include <rocksdb/write_batch.h>

#include "services/memory_store/files/database.h"
#include "services/memory_store/records/records.h"

namespace memshift {

// The rows that make these changes, with all that follow from them: the keyword index, usage and
// expiries. The caller holds the stripes until it has written them.
absl::StatusOr<rocksdb::WriteBatch> RowsOf(const Changes& changes, const RowReader& stored);

// Gives stored notes the terms of this build.
absl::StatusOr<rocksdb::WriteBatch> NewIndexRowsOf(std::span<const Changes::Note> notes,
                                                   const RowReader& stored);

// The prefixes of an owner's notes and of the rows that follow from them, but for expiries.
std::vector<std::string> PrefixesOf(const OwnerName& name);

// Totals are spread over a row for each stripe, so that parallel writes seldom share one.
absl::StatusOr<Totals> SumTotals(const RowReader& stored, const std::string& prefix);

}  // namespace memshift
