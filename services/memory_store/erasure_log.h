// The file of all erasures. It outlasts the notes' database, so that a restore can repeat them.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace memshift {

struct LoggedErasure {
  std::string id;
  std::string owner_hash;
};

absl::StatusOr<std::vector<LoggedErasure>> ReadErasureLog(const std::string& path);

// Returns once they are on disk.
absl::Status AppendToErasureLog(const std::string& path,
                                const std::vector<LoggedErasure>& erasures);

std::vector<LoggedErasure> Without(std::vector<LoggedErasure> erasures,
                                   const std::vector<LoggedErasure>& others);

}  // namespace memshift
