#pragma once

#include <map>
#include <string>

#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "memshift/v1/memory.pb.h"
#include "services/memory_store/change_log.h"

namespace memshift {

// The correctors and workers that hold a lease, and the erasures that they have heard of. Threads
// may share it.
class Watchers {
 public:
  // After a restart, leases from before it may still run.
  Watchers(ChangeLog& changes, absl::Duration lease, bool restarted)
      : changes_(changes),
        lease_(lease),
        all_known_(restarted ? absl::Now() + lease : absl::InfinitePast()) {}

  absl::Duration lease() const { return lease_; }

  void Renew(const std::string& watcher);
  void Confirm(const std::string& watcher, const std::string& cursor);

  // Tells them of an erasure, and waits for each or for its lease. Counts both kinds in `receipt`.
  absl::Status Announce(const std::string& tenant, const v1::Owner& owner,
                        v1::EraseOwnerResponse& receipt);

  // Whether a watcher at this cursor has yet to hear of the owner's erasure.
  bool IsBehind(const std::string& cursor, const std::string& tenant, const v1::Owner& owner) const;

  void Close();  // Ends every wait.

 private:
  struct Watcher {
    absl::Time lease_end;
    uint64_t confirmed = 0;
  };

  ChangeLog& changes_;
  const absl::Duration lease_;
  const absl::Time all_known_;
  mutable absl::Mutex mutex_;
  std::map<std::string, Watcher> by_id_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, uint64_t> erased_at_ ABSL_GUARDED_BY(mutex_);  // by OwnerHash
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace memshift
