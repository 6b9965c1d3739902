#include "core/kv/admission.h"

#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "base/status.h"

namespace memshift {

constexpr size_t kRememberedRequests = 256;

// One tenant's idle rows. A row that several entries share counts for each.
struct Admission::Holder {
  int64_t rows() const { return cached + in_sessions; }

  std::string tenant;
  int64_t cached = 0;
  int64_t in_sessions = 0;
  int64_t running = 0;             // beside those, and an estimate
  const Cache* largest = nullptr;  // of the caches
  int64_t in_largest = 0;
  bool is_absent = false;  // for kShareLife
  int64_t owed = 0;        // of its rows
  int64_t excess = 0;      // over its share, with what it is asking for
};

absl::StatusOr<Rows> Admission::Admit(const std::string& tenant, int count,
                                      const Interrupt& interrupt,
                                      const std::function<Rows()>& prefix) {
  RETURN_IF_ERROR(CheckFits(count));
  return Admit(tenant, interrupt, [&] { return Claim{prefix(), count}; });
}

absl::Status Admission::CheckFits(int count) const {
  if (count <= rows_.capacity()) return absl::OkStatus();
  return ResourceExhausted(
      "the request needs KV for {} tokens, but the pool holds {}: raise --kv-pool", count,
      rows_.capacity());
}

absl::StatusOr<Rows> Admission::Admit(const std::string& tenant, const Interrupt& interrupt,
                                      const std::function<Claim()>& claim) {
  RETURN_IF_ERROR(TakeTurn(tenant, interrupt));
  const absl::Cleanup end_turn = [this] {
    const absl::MutexLock lock(&mutex_);
    turn_is_taken_ = false;
  };
  Claim claimed = claim();
  RETURN_IF_ERROR(CheckFits(claimed.count));
  Rows rows = std::move(claimed.held);
  const int missing = claimed.count - rows.size();
  while (true) {
    if (rows_.available() < missing) MakeRoom(tenant, missing, rows.size());
    if (auto fresh = rows_.Allocate(missing, kInterruptPeriod)) {
      rows.Append(*std::move(fresh));
      Remember(tenant, rows.size());
      return rows;
    }
    RETURN_IF_ERROR(interrupt());
  }
}

absl::Status Admission::TakeTurn(const std::string& tenant, const Interrupt& interrupt) {
  const absl::MutexLock lock(&mutex_);
  const auto own = waiting_.insert(waiting_.end(), tenant);
  const auto last_turn = [this](const std::string& name) {
    const auto found = last_turns_.find(name);
    return found == last_turns_.end() ? absl::InfinitePast() : found->second;
  };
  const auto is_next = [&] {
    return !turn_is_taken_ && std::ranges::min_element(waiting_, {}, last_turn) == own;
  };
  absl::Status status;
  while (status.ok() && !mutex_.AwaitWithTimeout(absl::Condition(&is_next), kInterruptPeriod)) {
    mutex_.Unlock();
    status = interrupt();
    mutex_.Lock();
  }
  waiting_.erase(own);
  RETURN_IF_ERROR(status);
  turn_is_taken_ = true;
  const absl::Time now = last_turns_[tenant] = absl::Now();
  std::erase_if(last_turns_, [&](const auto& entry) { return entry.second < now - kShareLife; });
  return absl::OkStatus();
}

void Admission::Remember(const std::string& tenant, int rows) {
  admitted_.emplace_front(tenant, rows);
  if (admitted_.size() > kRememberedRequests) admitted_.pop_back();
}

std::vector<Admission::Holder> Admission::ListHolders(const std::string& caller, int missing,
                                                      int running) const {
  std::map<std::string, Holder> by_tenant{{caller, {}}};
  // A row does not say whose it is, so those that run count for the latest requests.
  for (auto latest = admitted_.begin(); running > 0 && latest != admitted_.end(); ++latest) {
    by_tenant[latest->first].running += std::min(running, latest->second);
    running -= latest->second;
  }
  for (const Cache& cache : caches_) {
    for (const auto& [tenant, rows] : cache.rows()) {
      Holder& holder = by_tenant[tenant];
      holder.cached += rows;
      if (holder.largest == nullptr || rows > holder.in_largest) {
        holder.largest = &cache;
        holder.in_largest = rows;
      }
    }
  }
  if (sessions_.rows) {
    for (const auto& [tenant, rows] : sessions_.rows()) by_tenant[tenant].in_sessions = rows;
  }
  const absl::MutexLock lock(&mutex_);
  const auto has_share = [&](const auto& entry) {
    return !entry.first.empty() && last_turns_.contains(entry.first);
  };
  const int sharers = std::ranges::count_if(by_tenant, has_share);
  const int64_t share = rows_.capacity() / std::max(1, sharers);
  std::vector<Holder> holders;
  for (const auto& entry : by_tenant) {
    Holder& holder = holders.emplace_back(entry.second);
    holder.tenant = entry.first;
    holder.is_absent = !holder.tenant.empty() && !has_share(entry);
    holder.excess =
        holder.rows() + holder.running + (holder.tenant == caller ? missing : 0) - share;
    // The caller too, where it is another tenant's requests that fill the pool.
    if (has_share(entry) && (holder.tenant != caller || (sharers > 1 && holder.excess <= 0)))
      holder.owed = std::clamp<int64_t>(share - holder.running, 0, holder.rows());
  }
  return holders;
}

void Admission::MakeRoom(const std::string& caller, int missing, int held) {
  const int half = rows_.capacity() / 2;
  const int busy = rows_.busy();
  const bool is_alone = busy <= held;
  const bool spares_sessions = !is_alone && busy - held >= half;
  std::vector<Holder> holders = ListHolders(caller, missing, busy - held);
  int64_t kept = 0;
  for (const Holder& holder : holders) {
    kept += std::max(holder.owed, spares_sessions && !holder.is_absent ? holder.in_sessions : 0);
  }
  const bool spares_shares = spares_sessions || (!is_alone && kept <= half);
  if (!spares_sessions) kept = std::min<int64_t>(kept, half);
  if (!is_alone && rows_.capacity() - busy - kept < missing) return;

  const auto urgency = [&](const Holder& holder) {
    const bool can_give = holder.largest != nullptr ||
                          (holder.in_sessions > 0 && (!spares_sessions || holder.is_absent));
    return std::tuple(can_give, holder.is_absent, holder.excess > 0, holder.owed == 0,
                      holder.largest != nullptr, holder.excess);
  };
  for (; rows_.available() < missing; holders = ListHolders(caller, missing, busy - held)) {
    const Holder& holder = *std::ranges::max_element(holders, {}, urgency);
    if (!std::get<0>(urgency(holder))) return;
    // The sum above is too hopeful while a session that is in a turn has idle rows.
    if (spares_shares && holder.owed > 0 && holder.excess <= 0) return;
    if (!(holder.largest != nullptr ? *holder.largest : sessions_).evict_one(holder.tenant)) return;
  }
}

}  // namespace memshift
