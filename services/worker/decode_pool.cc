#include "services/worker/decode_pool.h"

#include <algorithm>

namespace memshift {
namespace {

constexpr int kFirstAnswerRows = 512;
constexpr int kGrowthRows = 64;

}  // namespace

DecodePool::DecodePool(std::unique_ptr<KvPool> kv, absl::Duration held_ttl)
    : kv_(std::move(kv)),
      held_(held_ttl),
      admission_(kv_->rows(), {{[this] { return held_.holdings(); },
                                [this](const std::string&) { return held_.EvictOne(); }}}) {}

absl::StatusOr<std::unique_ptr<DecodePool::Lease>> DecodePool::Admit(
    const std::string& tenant, int prompt, int most, const Interrupt& interrupt,
    const std::function<Rows()>& prefix) {
  ASSIGN_OR_RETURN(Rows rows, admission_.Admit(tenant, std::min(most, prompt + kFirstAnswerRows),
                                               interrupt, prefix));
  return std::unique_ptr<Lease>(new Lease(*this, std::move(rows), most));
}

DecodePool::Lease::Lease(DecodePool& pool, Rows rows, int most)
    : pool_(pool), rows_(std::move(rows)), most_(most) {
  const std::lock_guard lock(pool_.mutex_);
  ++pool_.leases_;
}

DecodePool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  rows_.Truncate(0);
  --pool_.leases_;
}

Rows DecodePool::Lease::Arrange(std::span<const int32_t> slots) {
  Rows arranged = rows_.Share(slots);
  arranged.Append(rows_.Share(slots.size(), rows_.size() - slots.size()));
  rows_ = std::move(arranged);
  return rows_.Share(slots);
}

absl::Status DecodePool::Lease::Reach(int count, const Interrupt& interrupt) {
  if (count <= rows_.size()) return absl::OkStatus();
  return Grow(std::min(most_, count + kGrowthRows) - rows_.size(), interrupt);
}

absl::Status DecodePool::Lease::Renew(std::span<const int32_t> entries,
                                      const Interrupt& interrupt) {
  rows_ = rows_.Without(entries);
  RETURN_IF_ERROR(Grow(entries.size(), interrupt));
  rows_.Spread(entries);
  return absl::OkStatus();
}

absl::Status DecodePool::Lease::Grow(int missing, const Interrupt& interrupt) {
  RowAllocator& allocator = pool_.kv_->rows();
  std::unique_lock lock(pool_.mutex_);
  ++pool_.starved_;
  absl::Status status;
  std::optional<Rows> more;
  while (status.ok() && !more) {
    while (allocator.available() < missing && pool_.held_.EvictOne()) {
    }
    if (pool_.starved_ == pool_.leases_ && allocator.available() < missing) {
      status = ResourceExhausted("the worker's KV pool ran out during the answer: raise --kv-pool");
      break;
    }
    lock.unlock();
    more = allocator.Allocate(missing, kInterruptPeriod);
    status = interrupt();
    lock.lock();
  }
  --pool_.starved_;
  if (more) rows_.Append(*std::move(more));
  return status;
}

}  // namespace memshift
