#pragma once

#include "services/memory_store/records/postgres/pool.h"
#include "services/memory_store/records/records.h"

namespace memshift::postgres {

// Call within a transaction that holds the stripes.
absl::Status WriteChanges(Connection& connection, const Changes& changes);

}  // namespace memshift::postgres
