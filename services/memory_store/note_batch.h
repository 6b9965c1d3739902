#pragma once

#include <rocksdb/write_batch.h>

#include <map>
#include <string>

#include "services/memory_store/keyword_index.h"

namespace memshift {

// One atomic write of notes, with every row that follows from them: the keyword index, usage and
// expiries. The transaction holds the stripe of each note.
class NoteBatch {
 public:
  explicit NoteBatch(Transaction& transaction) : transaction_(transaction) {}

  // `before` is the note as the database has it. Either may be null. Call once for a note.
  absl::Status Replace(const std::string& tenant, const v1::Memory* before,
                       const v1::Memory* after);
  // All of an owner's notes, with every stripe held. Returns how many there were.
  absl::StatusOr<int64_t> RemoveOwner(const std::string& tenant, const v1::Owner& owner);
  int64_t growth() const { return growth_; }  // in bytes of usage
  rocksdb::WriteBatch& rows() { return batch_; }
  // Returns once it is on disk.
  absl::Status Write(std::vector<v1::NoteEvent> events = {});

 private:
  struct Usage {
    int64_t notes = 0;
    int64_t bytes = 0;
  };

  Transaction& transaction_;
  rocksdb::WriteBatch batch_;
  IndexUpdate index_{transaction_, batch_};
  std::map<std::string, Usage> usage_;  // the changes, by key
  int64_t growth_ = 0;
};

Stripes StripesOf(const std::vector<std::string>& keys);

// The prefixes of an owner's rows, but for their expiries.
std::vector<std::string> PrefixesOf(const std::string& tenant, const v1::Owner& owner);

absl::StatusOr<v1::GetUsageResponse> ReadUsage(const RowReader& rows, const std::string& tenant,
                                               const v1::Owner& owner);

}  // namespace memshift
