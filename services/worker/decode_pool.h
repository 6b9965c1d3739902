#pragma once

#include <memory>
#include <mutex>

#include "core/kv/admission.h"
#include "core/kv/pool.h"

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
    // Makes sure of `count` rows. Waits for other answers to end, unless they all wait too: then
    // this one gives way with RESOURCE_EXHAUSTED.
    absl::Status Reach(int count, const Interrupt& interrupt);

   private:
    friend class DecodePool;
    Lease(DecodePool& pool, Rows rows, int most);

    DecodePool& pool_;
    Rows rows_;
    const int most_;
  };

  explicit DecodePool(std::unique_ptr<KvPool> kv) : kv_(std::move(kv)), admission_(kv_->rows()) {}

  KvPool& kv() { return *kv_; }

  // For an answer that will never need more than `most` rows, its prompt's included.
  absl::StatusOr<std::unique_ptr<Lease>> Admit(int prompt, int most, const Interrupt& interrupt);

 private:
  const std::unique_ptr<KvPool> kv_;
  Admission admission_;
  std::mutex mutex_;
  int leases_ = 0;
  int starved_ = 0;  // leases that wait for rows
};

}  // namespace memshift
