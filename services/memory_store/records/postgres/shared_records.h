#pragma once

#include "services/memory_store/records/postgres/pool.h"
#include "services/memory_store/records/records.h"

namespace memshift::postgres {

// Records that any number of stores share. `on_change` hears only of this one's own writes; the
// events of all are in the table that a Membership follows. `pool` must outlive the result.
std::unique_ptr<Records> SharedRecords(Pool& pool, OnChange on_change);

// Copies all records into a database that has none, in one transaction. Succeeds too if it has just
// these.
absl::Status CopyRecords(const RecordReader& source, Pool& pool);

}  // namespace memshift::postgres
