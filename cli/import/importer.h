#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/interrupt.h"
#include "cli/import/note_row.h"
#include "cli/import/source.h"
#include "client/cpp/memory_client.h"

namespace memshift {

struct ImportReport {
  int64_t created = 0;
  int64_t updated = 0;
  int64_t unchanged = 0;
  int64_t valid = 0;  // in place of those three, in a dry run
  int64_t expired = 0;
  int64_t refused = 0;

  int64_t rows() const { return created + updated + unchanged + valid + expired + refused; }
};

struct ImportOptions {
  v1::Owner owner;       // Of the rows that name none. May be unset.
  bool encode = false;   // Whether correctors build the notes' KV now.
  bool dry_run = false;  // Checks the rows as the store would, and calls nothing.
  RowConventions conventions;
  Interrupt interrupt = Uninterrupted;
  // Hears of each row that is not stored, in order.
  std::function<void(const RowPlace&, const std::string& reason)> on_bad_row;
  std::function<void(const std::string&)> on_remark;
};

// Streams a file into the store. So that a second run changes nothing, a row with no id gets one
// from its content, and a row that gives an earlier row's id other content is refused.
// Fails if the file as a whole is wrong or the store fails; the rows in `report` stay stored.
absl::Status ImportNotes(const ImportSource& source, const MemoryClient& client,
                         const ImportOptions& options, ImportReport& report);

}  // namespace memshift
