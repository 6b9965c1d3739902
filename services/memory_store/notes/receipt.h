#pragma once

#include <span>
#include <string>

#include "base/sha256.h"
#include "memshift/v1/memory.pb.h"
#include "services/memory_store/records/records.h"

namespace memshift {

using PutResult = absl::StatusOr<v1::PutMemoryResponse>;

// What is remembered of a write with a request id, in the write's own batch. It holds nothing
// of a note but its times, so an erasure need not find it.
class Receipt {
 public:
  // `request` has hashed all that the write asks for.
  Receipt(const std::string& tenant, const std::string& request_id, FieldHasher& request);

  std::string key() const { return ReceiptKey(id_); }

  // For the note at this index that has no id: the same in each try.
  std::string NewId(size_t index) const;

  // Whether the write has been done. If so, `results` get the times and outcomes that they had
  // then.
  absl::StatusOr<bool> Replay(const RecordReader& records, std::span<PutResult> results) const;
  void Record(std::span<const PutResult> results, Changes& changes) const;

 private:
  const std::string id_;
  const std::string digest_;
};

}  // namespace memshift
