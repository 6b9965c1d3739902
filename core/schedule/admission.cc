// The scheduler's dealings with pool rows.
#include <algorithm>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "core/schedule/scheduler.h"

namespace memshift {
namespace {

absl::Status CheckFits(const Evictor& pool, int count) {
  const int capacity = pool.pool().rows().capacity();
  if (count <= capacity) return absl::OkStatus();
  return ResourceExhausted(
      "the request needs KV for {} tokens, but the pool holds {}: raise --kv-pool", count,
      capacity);
}

}  // namespace

absl::StatusOr<Rows> Scheduler::Admit(Evictor& pool, const std::string& tenant, int expected,
                                      const Interrupt& interrupt,
                                      const std::function<Claim()>& claim) {
  RETURN_IF_ERROR(CheckFits(pool, expected));
  RETURN_IF_ERROR(TakeTurn(pool, tenant, expected, interrupt));
  const absl::Cleanup end_turn = [this] {
    const MutexLock lock(mutex_);
    turn_is_taken_ = false;
  };
  auto [rows, count] = claim ? claim() : Claim{{}, expected};
  RETURN_IF_ERROR(CheckFits(pool, count));
  const RowWaiter waiter{tenant, {rows.slots().begin(), rows.slots().end()}, /*is_running=*/false};
  RETURN_IF_ERROR(AwaitRows(pool, waiter, count - rows.size(), interrupt, rows));
  return std::move(rows);
}

absl::Status Scheduler::Grow(Evictor& pool, const std::string& tenant, int count,
                             const Interrupt& interrupt, Rows& rows) {
  const RowWaiter waiter{tenant, {rows.slots().begin(), rows.slots().end()}, /*is_running=*/true};
  return AwaitRows(pool, waiter, count, interrupt, rows);
}

absl::Status Scheduler::TakeTurn(const Evictor& pool, const std::string& tenant, int expected,
                                 const Interrupt& interrupt) {
  const MutexLock lock(mutex_);
  Tenant& state = tenants_[tenant];
  const auto own = want_turn_.insert(want_turn_.end(), tenant);
  const auto order = [this](const std::string& name) REQUIRES(mutex_) {
    return std::pair(held_back_.contains(name), tenants_.at(name).last_turn);
  };
  const auto is_first = [&]() REQUIRES(mutex_) {
    return std::ranges::find(want_turn_, tenant) == own;
  };
  const auto is_next = [&]() REQUIRES(mutex_) {
    return !turn_is_taken_ && !held_back_.contains(tenant) &&
           std::ranges::min_element(want_turn_, {}, order) == own;
  };
  absl::Status status;
  // Each tenant's oldest request looks at the pool, again and again while it is held back.
  while (status.ok()) {
    if (mutex_.Await(is_first, kInterruptPeriod)) {
      const Evictor::Demand demand = DemandOf(pool, tenant, expected);
      const bool crowds = Unlocked(mutex_, [&] { return pool.CrowdsOthers(demand); });
      held_back_.erase(tenant);
      if (crowds) held_back_.insert(tenant);
      if (mutex_.Await(is_next, kInterruptPeriod)) break;
    }
    status = Unlocked(mutex_, interrupt);
  }
  want_turn_.erase(own);
  RETURN_IF_ERROR(status);
  turn_is_taken_ = true;
  state.last_turn = absl::Now();
  return absl::OkStatus();
}

Evictor::Demand Scheduler::DemandOf(const Evictor& pool, const std::string& tenant,
                                    int rows) const {
  Evictor::Demand demand{tenant, rows};
  const absl::Time lapsed = absl::Now() - kShareLife;
  for (const auto& [name, state] : tenants_) {
    if (!name.empty() && (name == tenant || state.last_turn > lapsed)) demand.present.insert(name);
  }
  absl::flat_hash_set<int32_t> stuck;
  for (const RowWaiter* waiter : want_rows_) stuck.insert(waiter->held.begin(), waiter->held.end());
  demand.running = pool.pool().rows().busy() - stuck.size();
  return demand;
}

absl::Status Scheduler::AwaitRows(Evictor& pool, const RowWaiter& waiter, int count,
                                  const Interrupt& interrupt, Rows& rows) {
  RowAllocator& allocator = pool.pool().rows();
  const MutexLock lock(mutex_);
  want_rows_.push_back(&waiter);
  const auto may_take = [&]() REQUIRES(mutex_) {
    return waiter.is_running || std::ranges::none_of(want_rows_, &RowWaiter::is_running);
  };
  const auto gives_way = [&]() REQUIRES(mutex_) {
    Holdings busy = allocator.busy_by_tenant();
    return waiter.is_running && std::ranges::none_of(want_rows_, [&](const RowWaiter* other) {
             return other->is_running && busy[other->tenant] > busy[waiter.tenant];
           });
  };
  std::optional<Rows> fresh;
  absl::Status status;
  while (status.ok()) {
    if (mutex_.Await(may_take, kInterruptPeriod)) {
      fresh = allocator.Allocate(count, waiter.tenant);
      if (fresh) break;
      const Evictor::Demand demand = DemandOf(pool, waiter.tenant, count);
      fresh = Unlocked(mutex_, [&] {
        pool.MakeRoom(demand);
        return allocator.Allocate(count, waiter.tenant, kInterruptPeriod);
      });
      if (fresh) break;
      // Nothing else ran before or after that wait, so every idle row has been evicted in vain.
      if (demand.running <= 0 && DemandOf(pool, waiter.tenant, count).running <= 0 && gives_way()) {
        status = ResourceExhausted("the KV pool ran out during the answer: raise --kv-pool");
        break;
      }
    }
    status = Unlocked(mutex_, interrupt);
  }
  want_rows_.remove(&waiter);
  if (fresh) rows.Append(*std::move(fresh));
  return status;
}

}  // namespace memshift
