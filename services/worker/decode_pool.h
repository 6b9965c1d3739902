#pragma once

#include <memory>
#include <mutex>

#include "core/kv/admission.h"
#include "core/kv/pool.h"
#include "services/worker/held_turns.h"

namespace memshift {

// The KV of a worker's running answers. Most answers are far shorter than their limit, so each
// starts with room for a short one and grows. Threads may share a pool.
class DecodePool {
 public:
  // One answer's rows.
  class Lease {
   public:
    ~Lease();

    std::span<const int32_t> slots() const { return rows_.slots(); }
    // Puts the first rows in the order of `slots`, and returns another hold on them.
    Rows Arrange(std::span<const int32_t> slots);
    // Makes sure of `count` rows. Waits for other answers to end, unless they all wait too: then
    // this one gives way with RESOURCE_EXHAUSTED.
    absl::Status Reach(int count, const Interrupt& interrupt);
    // Gives these entries rows that nobody else holds, waiting as Reach does.
    absl::Status Renew(std::span<const int32_t> entries, const Interrupt& interrupt);

   private:
    friend class DecodePool;
    Lease(DecodePool& pool, Rows rows, int most);
    absl::Status Grow(int missing, const Interrupt& interrupt);

    DecodePool& pool_;
    Rows rows_;
    const int most_;
  };

  explicit DecodePool(std::unique_ptr<KvPool> kv,
                      absl::Duration held_ttl = absl::InfiniteDuration());

  KvPool& kv() { return *kv_; }
  HeldTurns& held() { return held_; }  // They give way to answers.

  // For an answer that will never need more than `most` rows, its prompt's included. Its rows
  // start with those that `prefix` returns.
  absl::StatusOr<std::unique_ptr<Lease>> Admit(
      const std::string& tenant, int prompt, int most, const Interrupt& interrupt,
      const std::function<Rows()>& prefix = [] { return Rows(); });

 private:
  const std::unique_ptr<KvPool> kv_;
  HeldTurns held_;
  Admission admission_;
  std::mutex mutex_;
  int leases_ = 0;
  int starved_ = 0;  // leases that wait for rows
};

}  // namespace memshift
