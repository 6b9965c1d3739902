#pragma once

#include "base/cache.h"
#include "services/memory_store/records/records.h"

namespace memshift {

// Deletes the stored responses that have any of these links.
absl::Status EndResponses(Records& records, std::vector<uint64_t> links);

// The stored responses of the Responses API, as chunk.proto describes them. Those with a user are
// records. The rest may be anybody's, so they stay in memory, and any erasure in their tenant drops
// them. Threads may share it.
class ResponseRecords {
 public:
  ResponseRecords(Records& records, absl::Duration life) : records_(records), life_(life) {}

  absl::Status Put(const std::string& tenant, const v1::PutResponseRequest& request);
  absl::StatusOr<v1::StoredResponse> Get(const std::string& tenant, const std::string& id);
  absl::Status Delete(const std::string& tenant, const std::string& id);

  // These two are for those in memory. A null event stands for any that may have been missed.
  void OnEvent(const v1::NoteEvent* event);
  void DropExpired() { anonymous_.DropUnusedSince(absl::Now() - life_); }

 private:
  static constexpr int64_t kAnonymousBytes = 64 << 20;

  absl::StatusOr<v1::StoredResponse> Find(const RecordReader& records, const std::string& tenant,
                                          const std::string& id);

  Records& records_;
  const absl::Duration life_;
  Cache<const v1::StoredResponse> anonymous_{kAnonymousBytes};
};

}  // namespace memshift
