#pragma once

#include "services/memory_store/records/postgres/pool.h"

namespace memshift::postgres {

// The first key of our advisory locks. The second is a stripe, or -1 for the tables themselves.
inline constexpr int kLockClass = 0x6d736866;

// Creates the tables or brings them up to date, and returns the database's random id. Any number of
// stores may do so at once.
absl::StatusOr<uint64_t> PrepareTables(Pool& pool);

}  // namespace memshift::postgres
