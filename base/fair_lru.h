#pragma once

#include <algorithm>
#include <cstdint>
#include <list>
#include <map>
#include <string>
#include <utility>

#include "absl/time/clock.h"

namespace memshift {

using Holdings = std::map<std::string, int64_t>;  // of a cache, by tenant

// What has not been used for this long is no part of its tenant's share.
inline constexpr absl::Duration kShareLife = absl::Minutes(10);

// The order in which a cache that tenants share gives up its entries: each tenant's least recently
// used first, from the tenant that holds the most. So one tenant's flood evicts only its own.
// Entries past kShareLife go before all others. Its owner locks it.
template <typename Value>
class FairLru {
  struct Tenant;
  using Tenants = std::map<std::string, Tenant>;

 public:
  struct Entry {
    Value value;
    int64_t size;
    absl::Time used;
    Tenants::iterator tenant;
  };
  using Place = std::list<Entry>::iterator;

  Place Add(const std::string& tenant, Value value, int64_t size) {
    const auto own = tenants_.try_emplace(tenant).first;
    std::list<Entry>& entries = own->second.by_age;
    const auto place = entries.insert(entries.end(), {std::move(value), 0, absl::Now(), own});
    Resize(place, size);
    return place;
  }

  // The same, of the tenant of `place` and just older than it.
  Place AddBefore(Place place, Value value, int64_t size) {
    const auto added = place->tenant->second.by_age.insert(
        place, {std::move(value), 0, place->used, place->tenant});
    Resize(added, size);
    return added;
  }

  void Resize(Place place, int64_t size) {
    const int64_t growth = size - std::exchange(place->size, size);
    place->tenant->second.size += growth;
    size_ += growth;
  }

  void Touch(Place place) {
    std::list<Entry>& entries = place->tenant->second.by_age;
    entries.splice(entries.end(), entries, place);
    place->used = absl::Now();
  }

  void Remove(Place place) {
    Resize(place, 0);
    const auto own = place->tenant;
    own->second.by_age.erase(place);
    if (own->second.by_age.empty()) tenants_.erase(own);
  }

  // There must be one, in both.
  Place OldestOf(const std::string& tenant) { return tenants_.at(tenant).by_age.begin(); }
  Place NextToGo() {
    const absl::Time lapsed = absl::Now() - kShareLife;
    const auto urgency = [&](const auto& entry) {
      const Tenant& tenant = entry.second;
      return std::pair(lapsed - std::min(tenant.by_age.front().used, lapsed), tenant.size);
    };
    return std::ranges::max_element(tenants_, {}, urgency)->second.by_age.begin();
  }

  bool empty() const { return tenants_.empty(); }
  bool has(const std::string& tenant) const { return tenants_.contains(tenant); }
  int64_t size() const { return size_; }
  Holdings holdings() const {
    Holdings sizes;
    for (const auto& [name, tenant] : tenants_) sizes[name] = tenant.size;
    return sizes;
  }

 private:
  struct Tenant {
    std::list<Entry> by_age;  // oldest first, and never empty
    int64_t size = 0;
  };

  Tenants tenants_;
  int64_t size_ = 0;
};

}  // namespace memshift
