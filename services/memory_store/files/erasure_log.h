// The file of all erasures. It outlasts the notes' database, so that a restore can repeat them.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace memshift {

// Stands for the history of records from before they had ids.
inline constexpr char kFirstHistory[] = "-";

struct LoggedErasure {
  std::string id;
  std::string owner_hash;
  std::string time;  // empty until it is logged
};

struct ErasureLog {
  std::vector<LoggedErasure> erasures;
  std::set<std::string> histories;  // of which it has every erasure
};

// DATA_LOSS names a file that is damaged or cut.
absl::StatusOr<ErasureLog> ReadErasureLog(const std::string& path);

// Adds what the file lacks, and returns once that is on disk.
absl::Status AddToErasureLog(const std::string& path, const ErasureLog& more);

std::vector<LoggedErasure> Without(std::vector<LoggedErasure> erasures,
                                   const std::vector<LoggedErasure>& others);

}  // namespace memshift
