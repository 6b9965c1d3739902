#include "core/schedule/eviction.h"

#include <algorithm>

namespace memshift {

// One tenant's rows. An idle row that several entries share counts for each.
struct Evictor::Holder {
  int64_t idle() const { return cached + in_sessions; }

  std::string tenant;
  int64_t cached = 0;
  int64_t in_sessions = 0;
  int64_t busy = 0;
  const Source* largest = nullptr;  // of the caches
  int64_t in_largest = 0;
  bool is_absent = false;
  int64_t owed = 0;    // of its idle rows
  int64_t excess = 0;  // over its share, with what it is asking for
};

std::vector<Evictor::Holder> Evictor::ListHolders(const Demand& demand) const {
  std::map<std::string, Holder> by_tenant{{demand.tenant, {}}};
  for (const auto& [tenant, rows] : rows_.busy_by_tenant()) {
    if (rows > 0) by_tenant[tenant].busy = rows;
  }
  for (const Source& cache : caches_) {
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
  const auto has_share = [&](const auto& entry) { return demand.present.contains(entry.first); };
  const int sharers = std::ranges::count_if(by_tenant, has_share);
  const int64_t share = rows_.capacity() / std::max(1, sharers);
  std::vector<Holder> holders;
  for (const auto& entry : by_tenant) {
    Holder& holder = holders.emplace_back(entry.second);
    holder.tenant = entry.first;
    const bool asks = holder.tenant == demand.tenant;
    holder.is_absent = !holder.tenant.empty() && !has_share(entry);
    holder.excess = holder.idle() + holder.busy + (asks ? demand.rows : 0) - share;
    // The one that asks too, where it is another tenant's requests that fill the pool.
    if (has_share(entry) && (!asks || (sharers > 1 && holder.excess <= 0)))
      holder.owed = std::clamp<int64_t>(share - holder.busy, 0, holder.idle());
  }
  return holders;
}

bool Evictor::CrowdsOthers(const Demand& demand) const {
  const int64_t own = rows_.busy_by_tenant()[demand.tenant];
  const int64_t tenants = demand.present.size();
  if (own == 0 || tenants < 2 || (own + demand.rows) * tenants <= rows_.capacity()) return false;
  int64_t taken = rows_.busy() + demand.rows;
  for (const Holder& holder : ListHolders(demand)) taken += holder.owed;
  return taken > rows_.capacity() - rows_.capacity() / 8;
}

void Evictor::MakeRoom(const Demand& demand) const {
  const int half = rows_.capacity() / 2;
  const bool is_alone = demand.running <= 0;
  const bool spares_sessions = !is_alone && demand.running >= half;
  std::vector<Holder> holders = ListHolders(demand);
  int64_t kept = 0;
  for (const Holder& holder : holders) {
    kept += std::max(holder.owed, spares_sessions && !holder.is_absent ? holder.in_sessions : 0);
  }
  const bool spares_shares = spares_sessions || (!is_alone && kept <= half);
  if (!spares_sessions) kept = std::min<int64_t>(kept, half);
  if (!is_alone && rows_.capacity() - rows_.busy() - kept < demand.rows) return;

  const auto urgency = [&](const Holder& holder) {
    const bool can_give = holder.largest != nullptr ||
                          (holder.in_sessions > 0 && (!spares_sessions || holder.is_absent));
    return std::tuple(can_give, holder.is_absent, holder.excess > 0, holder.owed == 0,
                      holder.largest != nullptr, holder.excess);
  };
  for (; rows_.available() < demand.rows; holders = ListHolders(demand)) {
    const Holder& holder = *std::ranges::max_element(holders, {}, urgency);
    if (!std::get<0>(urgency(holder))) return;
    // The sum above is too hopeful while a session that is in a turn has idle rows.
    if (spares_shares && holder.owed > 0 && holder.excess <= 0) return;
    if (!(holder.largest != nullptr ? *holder.largest : sessions_).evict_one(holder.tenant)) return;
  }
}

}  // namespace memshift
