#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/memory_client.h"

namespace memshift {

struct ImportOptions {
  v1::Owner owner;      // Of the rows that name none. May be unset.
  bool encode = false;  // Whether correctors build the notes' KV now.
  // Hears of each row that is not stored, in order.
  std::function<void(int64_t line, const std::string& reason)> on_bad_row;
};

struct ImportReport {
  int64_t created = 0;
  int64_t updated = 0;
  int64_t unchanged = 0;
  int64_t refused = 0;
  std::set<std::string> ignored_keys;  // The first few keys that are no field of a note.
};

// Streams JSON Lines into the store. So that a second run changes nothing, a row with no id gets
// one from its content, and a row that gives an earlier row's id other content is refused.
// Fails if the file is not JSON Lines or the store fails; the rows stored until then stay.
absl::StatusOr<ImportReport> ImportNotes(std::FILE* file, const MemoryClient& client,
                                         const ImportOptions& options);

}  // namespace memshift
