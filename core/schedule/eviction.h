#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include "base/fair_lru.h"
#include "core/kv/pool.h"

namespace memshift {

// A pool with the caches that live in it, and the rule for which of their rows give way.
//
// A request evicts only if that gives it its rows. While others run, it leaves each other tenant
// an equal share of the pool, and half of the pool in all. It leaves every session too, once
// running requests have half of the pool. Threads may share one.
class Evictor {
 public:
  // Has idle rows, which it gives up when a request needs them.
  struct Source {
    std::function<Holdings()> rows;
    std::function<bool(const std::string& tenant)> evict_one;  // false if the tenant has none
  };

  struct Demand {
    std::string tenant;
    int rows = 0;
    std::set<std::string> present;  // the tenants that are owed a share
    int running = 0;                // rows of the requests that will end without more
  };

  explicit Evictor(KvPool& pool, std::vector<Source> caches = {})
      : pool_(pool), caches_(std::move(caches)) {}

  KvPool& pool() const { return pool_; }

  // They cost more to rebuild than the other caches, and go after them. Call while no request is
  // waiting for rows.
  void SetSessions(Source sessions) { sessions_ = std::move(sessions); }

  // Whether a tenant that has requests running would go past its share, and leave the others less
  // than an eighth of the pool to start in at once.
  bool CrowdsOthers(const Demand& demand) const;

  void MakeRoom(const Demand& demand) const;

 private:
  struct Holder;

  std::vector<Holder> ListHolders(const Demand& demand) const;

  KvPool& pool_;
  RowAllocator& rows_ = pool_.rows();
  const std::vector<Source> caches_;
  Source sessions_;
};

}  // namespace memshift
