#include "core/reuse/kv_memory.h"

#include <algorithm>

namespace memshift {
namespace {

// Work that outlasts this many withdrawals treats all its notes as withdrawn.
constexpr size_t kRememberedWithdrawals = 4096;

}  // namespace

absl::StatusOr<std::unique_ptr<KvMemory>> KvMemory::Create(const Model& model,
                                                           const KvBudgets& budgets) {
  ASSIGN_OR_RETURN(auto pool,
                   KvPool::Create(model.backend(), model.config().kv(), budgets.pool_rows));
  pool->MakeResident();
  ASSIGN_OR_RETURN(auto host, HostChunks::Create(model.backend(), model.config().kv(),
                                                 budgets.host_chunk_bytes));
  return std::unique_ptr<KvMemory>(new KvMemory(std::move(pool), std::move(host), budgets));
}

KvMemory::KvMemory(std::unique_ptr<KvPool> pool, std::unique_ptr<HostChunks> host_chunks,
                   const KvBudgets& budgets)
    : pool_(std::move(pool)),
      exact_(budgets.exact_rows),
      repaired_(budgets.repaired_rows * pool_->shape().token_bytes()),
      admission_(pool_->rows(),
                 {{[this] { return exact_.rows(); }, [this] { return exact_.EvictOne(); }},
                  {[this] { return repaired_.bytes() / pool_->shape().token_bytes(); },
                   [this] { return repaired_.EvictOne(); }}}),
      chunks_(budgets.chunk_bytes),
      host_chunks_(std::move(host_chunks)) {}

void KvMemory::Withdraw(const std::string& tag) {
  {
    const absl::MutexLock lock(&mutex_);
    ++version_;
    latest_withdrawals_.push_back(tag);
    if (latest_withdrawals_.size() > kRememberedWithdrawals) latest_withdrawals_.pop_front();
  }
  Drop(tag);
}

void KvMemory::WithdrawAll() {
  {
    const absl::MutexLock lock(&mutex_);
    ++version_;
    latest_withdrawals_.clear();
  }
  exact_.Clear();
  repaired_.Clear();
  chunks_.Clear();
  host_chunks_->index().Clear();
}

KvMemory::Version KvMemory::version() const {
  const absl::MutexLock lock(&mutex_);
  return version_;
}

bool KvMemory::WasWithdrawn(const std::string& tag, Version since) const {
  if (tag.empty()) return false;
  const absl::MutexLock lock(&mutex_);
  const auto end = latest_withdrawals_.end();
  const size_t missed = version_ - since;
  return missed > latest_withdrawals_.size() || std::find(end - missed, end, tag) != end;
}

bool KvMemory::DropIfWithdrawn(const std::string& tag, Version since) {
  if (!WasWithdrawn(tag, since)) return false;
  Drop(tag);
  return true;
}

void KvMemory::Drop(const std::string& tag) {
  exact_.Drop(tag);
  repaired_.Drop(tag);
  DropChunks(tag);
}

void KvMemory::DropChunks(const std::string& tag) {
  chunks_.Drop(tag);
  host_chunks_->index().Drop(tag);
}

}  // namespace memshift
