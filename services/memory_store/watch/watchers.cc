#include "services/memory_store/watch/watchers.h"

#include <algorithm>

#include "base/status.h"
#include "services/memory_store/records/keys.h"

namespace memshift {

void Watchers::Renew(const std::string& watcher) {
  const absl::Time now = absl::Now();
  const MutexLock lock(mutex_);
  by_id_[watcher].lease_end = now + lease_;
  std::erase_if(by_id_,
                [&](const auto& entry) { return entry.second.lease_end + 2 * lease_ < now; });
}

void Watchers::Confirm(const std::string& watcher, const std::string& cursor) {
  const MutexLock lock(mutex_);
  if (const auto found = by_id_.find(watcher); found != by_id_.end()) {
    found->second.confirmed = std::max(found->second.confirmed, changes_.PositionOf(cursor));
  }
}

void Watchers::Announce(v1::NoteEvent event) {
  const MutexLock lock(mutex_);
  if (event.kind() == v1::NoteEvent::KIND_ERASED) {
    erased_at_[OwnerHash(OwnerPrefix(event.tenant(), event.owner()))] = changes_.end() + 1;
  }
  changes_.Append(std::move(event));
}

void Watchers::Recall(const std::vector<LoggedErasure>& erasures) {
  const MutexLock lock(mutex_);
  for (const LoggedErasure& erasure : erasures) erased_at_[erasure.owner_hash] = changes_.end();
}

absl::StatusOr<Confirmations> Watchers::Await(const std::string& owner_hash) {
  const MutexLock lock(mutex_);
  // Those with leases from before a restart come back first, or have lost them.
  mutex_.Await([this]() REQUIRES(mutex_) { return closed_; }, all_known_ - absl::Now());
  // A later heartbeat comes after the event, so it renews only a watcher that has applied it.
  Confirmations heard;
  absl::Time last_end = absl::InfinitePast();
  for (const auto& [id, watcher] : by_id_) {
    if (watcher.lease_end <= absl::Now()) continue;
    heard.leased.insert(id);
    last_end = std::max(last_end, watcher.lease_end);
  }
  const auto has_confirmed =
      [this, position = erased_at_[owner_hash]](const std::string& id) REQUIRES(mutex_) {
        const auto found = by_id_.find(id);
        return found != by_id_.end() && found->second.confirmed >= position;
      };
  const auto done = [&]() REQUIRES(mutex_) {
    return closed_ || std::ranges::all_of(heard.leased, has_confirmed);
  };
  mutex_.Await(done, last_end - absl::Now());
  if (closed_) return Unavailable("the store is stopping");
  std::ranges::copy_if(heard.leased, std::inserter(heard.confirmed, heard.confirmed.end()),
                       has_confirmed);
  return heard;
}

bool Watchers::IsBehind(const std::string& cursor, const std::string& tenant,
                        const v1::Owner& owner) const {
  const MutexLock lock(mutex_);
  const auto found = erased_at_.find(OwnerHash(OwnerPrefix(tenant, owner)));
  return !cursor.empty() && found != erased_at_.end() &&
         changes_.PositionOf(cursor) < found->second;
}

void Watchers::Close() {
  const MutexLock lock(mutex_);
  closed_ = true;
}

}  // namespace memshift
