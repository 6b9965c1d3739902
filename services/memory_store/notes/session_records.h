#pragma once

#include "services/memory_store/records/records.h"

namespace memshift {

// What correctors have said of their sessions, as chunk.proto describes it. A record goes when its
// session expires. Threads may share it.
class SessionRecords {
 public:
  explicit SessionRecords(Records& records) : records_(records) {}

  // `may_write` is asked once no erasure can come between it and the write.
  absl::Status Write(const std::string& tenant, const v1::SessionRecord& record,
                     absl::FunctionRef<absl::Status()> may_write);
  absl::StatusOr<v1::ReadSessionsResponse> Read(const std::string& tenant,
                                                const v1::ReadSessionsRequest& request) const;
  absl::Status Drop(const std::string& tenant, const v1::DropSessionRequest& request);
  absl::Status Erase(const OwnerName& owner);

 private:
  Records& records_;
};

inline v1::Owner OwnerOfSession(const std::string& user) {
  v1::Owner owner;
  owner.set_user(user);
  return owner;
}

}  // namespace memshift
