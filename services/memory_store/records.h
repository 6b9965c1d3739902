// Where a store keeps what must not be lost: rows of bytes, ordered by key as docs/formats.md lays
// them out.
#pragma once

#include <atomic>
#include <bitset>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "memshift/v1/chunk.pb.h"

namespace rocksdb {
class WriteBatch;
}

namespace memshift {

class RowReader {
 public:
  // Takes the key, less the scan's prefix, and the value. Returns whether to go on.
  using Visitor = absl::FunctionRef<absl::StatusOr<bool>(std::string_view, std::string_view)>;

  virtual ~RowReader() = default;

  virtual absl::StatusOr<std::optional<std::string>> Get(const std::string& key) const = 0;
  // Visits in order the keys that start with `prefix`, beginning at `prefix + from`.
  virtual absl::Status Scan(const std::string& prefix, const std::string& from,
                            Visitor visit) const = 0;
  // Says which keys Get will be asked for, so that they can cross a network together.
  virtual absl::Status Expect(const std::vector<std::string>& /*keys*/) const {
    return absl::OkStatus();
  }
};

// Holds some stripes against every other writer until it is destroyed. For one thread.
class Transaction : public RowReader {
 public:
  // Call once, last. Returns when the batch is durable, and the store's `on_change` has the events.
  virtual absl::Status Commit(rocksdb::WriteBatch& batch, std::vector<v1::NoteEvent> events) = 0;

  bool outdates_a_note = false;  // The batch edits or deletes one, which a Scrub must follow.
};

// Rows fall into stripes, each with a write lock and a share of its owner's totals, so that one
// owner's puts can share a disk sync.
using Stripes = std::bitset<256>;

using OnChange = std::function<void(v1::NoteEvent)>;

// Its own reads see the rows as they are at each call. Threads may share it, but one that holds a
// snapshot or a transaction must read through that.
class Records : public RowReader {
 public:
  virtual absl::StatusOr<std::unique_ptr<RowReader>> Snapshot() const = 0;
  virtual absl::StatusOr<std::unique_ptr<Transaction>> Begin(const Stripes& stripes) = 0;

  // Rewrites the files that have held deleted rows under these prefixes, as far as it can.
  virtual absl::Status Purge(const std::vector<std::string>& prefixes) = 0;
  // The same for all rows, if a note was edited or deleted since the last time.
  virtual absl::Status Scrub(std::atomic<bool>& /*stopping*/) { return absl::OkStatus(); }
  // Makes a RocksDB of the rows as of one moment, in a new folder.
  virtual absl::Status Checkpoint(const std::string& path) const = 0;
};

}  // namespace memshift
