#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// Gives requests their pool rows, one request at a time, so that small ones cannot starve a large
// one and no two wait for rows that the other holds. Threads may share one.
class Admission {
 public:
  // Gives up its rows when a request needs them.
  struct Cache {
    std::function<size_t()> rows;
    std::function<bool()> evict_one;  // false if it is empty
  };

  explicit Admission(RowAllocator& rows, std::vector<Cache> caches = {})
      : rows_(rows), caches_(std::move(caches)) {}

  // `count` rows, starting with those that `prefix` returns when the request's turn has come.
  // RESOURCE_EXHAUSTED at once if the pool could never hold them.
  absl::StatusOr<Rows> Admit(
      int count, const Interrupt& interrupt,
      const std::function<Rows()>& prefix = [] { return Rows(); });

  // The same where the count depends on what the request finds when its turn has come.
  struct Claim {
    Rows held;
    int count;  // those held included
  };
  absl::StatusOr<Rows> Admit(const Interrupt& interrupt, const std::function<Claim()>& claim);

  // `evict` is asked once the caches are empty, and returns false if it has nothing to give up.
  // Call while no request is being admitted.
  void SetLastResort(std::function<bool()> evict) { last_resort_ = std::move(evict); }

 private:
  absl::Status CheckFits(int count) const;
  bool EvictOne();

  RowAllocator& rows_;
  const std::vector<Cache> caches_;
  std::function<bool()> last_resort_;
  std::timed_mutex turn_;
};

}  // namespace memshift
