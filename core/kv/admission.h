#pragma once

#include <functional>
#include <mutex>
#include <vector>

#include "absl/status/statusor.h"
#include "base/interrupt.h"
#include "core/kv/prefix_cache.h"
#include "core/kv/row_allocator.h"

namespace memshift {

// Gives requests their pool rows, one request at a time, so that small ones cannot starve a large
// one and no two wait for rows that the other holds. Threads may share one.
class Admission {
 public:
  // `caches` give up their rows when a request needs them.
  explicit Admission(RowAllocator& rows, std::vector<PrefixCache*> caches = {})
      : rows_(rows), caches_(std::move(caches)) {}

  // `count` rows, starting with those that `prefix` returns when the request's turn has come.
  // RESOURCE_EXHAUSTED at once if the pool could never hold them.
  absl::StatusOr<Rows> Admit(
      int count, const Interrupt& interrupt,
      const std::function<Rows()>& prefix = [] { return Rows(); });

 private:
  bool EvictOne();

  RowAllocator& rows_;
  const std::vector<PrefixCache*> caches_;
  std::timed_mutex turn_;
};

}  // namespace memshift
