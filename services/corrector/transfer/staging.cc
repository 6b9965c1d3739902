#include "services/corrector/transfer/staging.h"

#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/sha256.h"
#include "base/status.h"
#include "services/common/overload.h"

namespace memshift {

absl::Status Staging::CheckRoom(const std::string& tenant, int rows) {
  const MutexLock lock(mutex_);
  return CheckShare(tenant, rows);
}

int Staging::Count(const std::string& tenant) {
  const MutexLock lock(mutex_);
  return std::ranges::count_if(by_ticket_,
                               [&](const auto& named) { return named.second.tenant == tenant; });
}

absl::Status Staging::CheckShare(const std::string& tenant, int64_t rows) {
  std::map<std::string, int64_t> by_tenant;
  for (const auto& [ticket, entry] : by_ticket_) {
    if (const int held = entry.rows->rows.size()) by_tenant[entry.tenant] += held;
  }
  const int64_t own = by_tenant[tenant];
  if (own == 0 || rows == 0 || (own + rows) * (by_tenant.size() + 1) <= pool_rows_)
    return absl::OkStatus();
  return WithRetryHint(
      ResourceExhausted("the tenant has its share of the pool staged: release some"),
      absl::Seconds(1));
}

absl::StatusOr<v1::StagedKv> Staging::Put(const std::string& tenant, const std::string& user,
                                          DenseRows rows) {
  v1::StagedKv name;
  name.set_ticket(NewSecret());
  name.set_cache_salt(absl::BytesToHexString(
      FieldHasher().Add(name.ticket()).AddArray(std::span<const TokenId>(rows.tokens)).Finish()));
  name.set_shared_salt(rows.shared_salt);
  const MutexLock lock(mutex_);
  RETURN_IF_ERROR(CheckShare(tenant, rows.rows.size()));
  by_ticket_[name.ticket()] = {tenant, user, name.cache_salt(), absl::Now() + kLifetime,
                               std::make_shared<const DenseRows>(std::move(rows))};
  return name;
}

absl::StatusOr<Staging::Entry*> Staging::Lookup(const Caller& caller, const v1::StagedKv& name) {
  const auto found = by_ticket_.find(name.ticket());
  if (found == by_ticket_.end() || (found->second.tenant != caller.tenant && !caller.is_service) ||
      found->second.salt != name.cache_salt() ||
      (!name.shared_salt().empty() && found->second.rows->shared_salt != name.shared_salt())) {
    return NotFound("no KV is staged under this ticket and salt");
  }
  return &found->second;
}

absl::StatusOr<std::shared_ptr<const DenseRows>> Staging::Find(const Caller& caller,
                                                               const v1::StagedKv& name) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(const Entry* const entry, Lookup(caller, name));
  return entry->rows;
}

absl::Status Staging::Confirm(const Caller& caller, const v1::StagedKv& name, int rank, int ranks) {
  const MutexLock lock(mutex_);
  ASSIGN_OR_RETURN(Entry* const entry, Lookup(caller, name));
  if (std::exchange(entry->ranks, ranks) != ranks) entry->confirmed.clear();
  entry->confirmed.insert(rank);
  return absl::OkStatus();
}

absl::StatusOr<bool> Staging::Release(const Caller& caller, const v1::StagedKv& name,
                                      int answer_tokens) {
  Entry entry;
  {
    const MutexLock lock(mutex_);
    RETURN_IF_ERROR(Lookup(caller, name).status());
    entry = std::move(by_ticket_.extract(name.ticket()).mapped());
  }
  if (entry.rows->on_release) entry.rows->on_release(answer_tokens);
  return entry.confirmed.size() == entry.ranks;
}

void Staging::Erase(const v1::NoteEvent& erasure) {
  const MutexLock lock(mutex_);
  std::erase_if(by_ticket_, [&](const auto& entry) {
    return Concerns(erasure, entry.second.tenant, entry.second.user);
  });
}

void Staging::DropExpired() {
  const absl::Time now = absl::Now();
  const MutexLock lock(mutex_);
  std::erase_if(by_ticket_, [&](const auto& named) {
    const Entry& entry = named.second;
    if (entry.expiry < now && entry.rows->on_release) entry.rows->on_release(0);
    return entry.expiry < now;
  });
}

}  // namespace memshift
