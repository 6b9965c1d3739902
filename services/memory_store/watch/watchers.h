#pragma once

#include <map>
#include <set>
#include <string>

#include "absl/time/clock.h"
#include "base/mutex.h"
#include "memshift/v1/memory.pb.h"
#include "services/memory_store/files/erasure_log.h"
#include "services/memory_store/watch/change_log.h"

namespace memshift {

// The watchers that an erasure has waited for, by id.
struct Confirmations {
  std::set<std::string> confirmed;
  std::set<std::string> leased;  // with those
};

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

  // Tells them of any change.
  void Announce(v1::NoteEvent event);
  // For erasures that the log lacks: any of them may be news to a watcher behind its end.
  void Recall(const std::vector<LoggedErasure>& erasures);
  // Waits for each to confirm the owner's last erasure, or for its lease.
  absl::StatusOr<Confirmations> Await(const std::string& owner_hash);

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
  mutable Mutex mutex_;
  std::map<std::string, Watcher> by_id_ GUARDED_BY(mutex_);
  std::map<std::string, uint64_t> erased_at_ GUARDED_BY(mutex_);  // by OwnerHash
  bool closed_ GUARDED_BY(mutex_) = false;
};

}  // namespace memshift
