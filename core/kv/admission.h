#pragma once

#include <functional>
#include <list>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/fair_lru.h"
#include "base/interrupt.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// Gives requests their pool rows, one request at a time, so that small ones cannot starve a large
// one and no two wait for rows that the other holds. Tenants take turns.
//
// A request evicts only if that admits it, and otherwise waits for running ones to end. While any
// run, it leaves each other tenant an equal share of the pool, and half of the pool in all. It
// leaves every session too, once running requests have half of the pool. Threads may share one.
class Admission {
 public:
  // Has idle rows, which it gives up when a request needs them.
  struct Cache {
    std::function<Holdings()> rows;
    std::function<bool(const std::string& tenant)> evict_one;  // false if the tenant has none
  };

  explicit Admission(RowAllocator& rows, std::vector<Cache> caches = {})
      : rows_(rows), caches_(std::move(caches)) {}

  // `count` rows, starting with those that `prefix` returns when the request's turn has come.
  // RESOURCE_EXHAUSTED at once if the pool could never hold them. The process's own work has an
  // empty tenant, which is owed no share.
  absl::StatusOr<Rows> Admit(
      const std::string& tenant, int count, const Interrupt& interrupt,
      const std::function<Rows()>& prefix = [] { return Rows(); });

  // The same where the count depends on what the request finds when its turn has come.
  struct Claim {
    Rows held;
    int count;  // those held included
  };
  absl::StatusOr<Rows> Admit(const std::string& tenant, const Interrupt& interrupt,
                             const std::function<Claim()>& claim);

  // They cost more to rebuild than the other caches, and go after them. Call while no request is
  // being admitted.
  void SetSessions(Cache sessions) { sessions_ = std::move(sessions); }

 private:
  struct Holder;

  absl::Status CheckFits(int count) const;
  absl::Status TakeTurn(const std::string& tenant, const Interrupt& interrupt);
  void Remember(const std::string& tenant, int rows);
  std::vector<Holder> ListHolders(const std::string& caller, int missing, int running) const;
  void MakeRoom(const std::string& caller, int missing, int held);

  RowAllocator& rows_;
  const std::vector<Cache> caches_;
  Cache sessions_;
  // The tenant and the rows of the latest requests, newest first. Whoever has the turn owns it.
  std::list<std::pair<std::string, int>> admitted_;

  mutable absl::Mutex mutex_;
  bool turn_is_taken_ ABSL_GUARDED_BY(mutex_) = false;
  std::list<std::string> waiting_ ABSL_GUARDED_BY(mutex_);  // each request's tenant, oldest first
  std::map<std::string, absl::Time> last_turns_ ABSL_GUARDED_BY(mutex_);  // within kShareLife
};

}  // namespace memshift
