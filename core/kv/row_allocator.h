// Bookkeeping of the KV pool's rows. No tensors here.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/time/time.h"
#include "base/fair_lru.h"
#include "base/mutex.h"

namespace memshift {

class RowAllocator;

// A list of pool rows, each held until its last list goes. It must not outlive its allocator.
class Rows {
 public:
  Rows() = default;
  Rows(Rows&& other) noexcept { *this = std::move(other); }
  Rows& operator=(Rows&& other) noexcept;
  ~Rows() { Truncate(0); }

  std::span<const int32_t> slots() const { return slots_; }
  int size() const { return slots_.size(); }

  // Another hold on the rows [first, first + count).
  Rows Share(int first, int count) const;
  // Another hold on these, each of which is one of this list's slots.
  Rows Share(std::span<const int32_t> slots) const;
  // These two give some entries new rows: take the list Without them, add as many rows, and Spread
  // those from its end into the gaps. `entries` rise.
  Rows Without(std::span<const int32_t> entries) const;
  void Spread(std::span<const int32_t> entries);
  void Append(Rows other);
  void Truncate(int count);
  // An idle list is a cache's, which would give it up. A share of one is not idle.
  void SetIdle(bool idle);

 private:
  friend class RowAllocator;

  RowAllocator* allocator_ = nullptr;
  std::vector<int32_t> slots_;
  bool idle_ = false;
};

// Hands out single rows, so that scattered frees are usable at once. Threads may share one.
class RowAllocator {
 public:
  explicit RowAllocator(int capacity) : capacity_(capacity) {}

  int capacity() const { return capacity_; }
  int available() const;
  // The rows that some list holds which is not idle.
  int busy() const;
  Holdings busy_by_tenant() const;

  // All the rows or none. Waits up to `patience` for others to free enough.
  std::optional<Rows> Allocate(int count, const std::string& tenant = "",
                               absl::Duration patience = absl::ZeroDuration());

 private:
  friend class Rows;

  struct Holders {
    int32_t all = 0;
    int32_t busy = 0;
    int64_t* tenants_busy = nullptr;  // in busy_, of whoever it was allocated for
  };

  void Change(std::span<const int32_t> slots, Holders change);
  int AvailableLocked() const REQUIRES(mutex_) {
    return capacity_ - holders_.size() + freed_.size();
  }

  const int capacity_;
  mutable Mutex mutex_;
  // Freed rows go out again before new ones, so that only the peak is ever resident.
  std::vector<int32_t> freed_ GUARDED_BY(mutex_);
  std::vector<Holders> holders_ GUARDED_BY(mutex_);  // of each row that was ever used
  Holdings busy_ GUARDED_BY(mutex_);
};

}  // namespace memshift
