// Work on a data folder that no store has open.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "client/cpp/endpoint.h"

namespace memshift {

// Each returns the number of notes, all of which it has read back.

// With `accepts_loss` it gives up what a damaged log has lost, so that a store starts again.
absl::StatusOr<int64_t> VerifyFolder(const std::string& path, bool accepts_loss);

// Moves the notes into an empty PostgreSQL database. The folder keeps its KV.
absl::StatusOr<int64_t> Migrate(const std::string& path, const std::string& url);

// Makes a new data folder of a running store's notes.
absl::StatusOr<int64_t> BackUp(const Endpoint& store, const std::string& path,
                               absl::Duration timeout);

struct RestoreOptions {
  std::string backup;
  std::string data;          // which must have no notes
  std::string erasures;      // the log to repeat, if it is not the one in `data`
  bool no_erasures = false;  // go on though the log cannot vouch for the backup
};

absl::StatusOr<int64_t> Restore(const RestoreOptions& options);

}  // namespace memshift
