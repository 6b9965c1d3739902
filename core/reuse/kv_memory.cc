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
      shared_(budgets.share_after),
      exact_(budgets.exact_rows),
      repaired_(budgets.repaired_rows),
      evictor_(*pool_,
               {{[this] { return exact_.holdings(); },
                 [this](const std::string& tenant) { return exact_.EvictOne(tenant); }},
                {[this] { return repaired_.holdings(); },
                 [this](const std::string& tenant) { return repaired_.EvictOne(tenant); }}}),
      chunks_(budgets.chunk_bytes),
      host_chunks_(std::move(host_chunks)) {}

void KvMemory::Withdraw(const TagTest& test) {
  {
    const MutexLock lock(mutex_);
    ++version_;
    latest_withdrawals_.push_back(test);
    if (latest_withdrawals_.size() > kRememberedWithdrawals) latest_withdrawals_.pop_front();
  }
  exact_.DropWhere(test);
  repaired_.DropWhere(test);
  const MutexLock lock(tiers_);
  chunks_.DropWhere(test);
  host_chunks_->index().DropWhere(test);
}

void KvMemory::WithdrawAll() {
  {
    const MutexLock lock(mutex_);
    ++version_;
    latest_withdrawals_.clear();
  }
  exact_.Clear();
  repaired_.Clear();
  EraseChunks({});
}

KvMemory::Version KvMemory::version() const {
  const MutexLock lock(mutex_);
  return version_;
}

bool KvMemory::WasWithdrawn(const std::string& tag, Version since) const {
  if (tag.empty()) return false;
  const MutexLock lock(mutex_);
  const auto end = latest_withdrawals_.end();
  const size_t missed = version_ - since;
  return missed > latest_withdrawals_.size() ||
         std::any_of(end - missed, end, [&](const TagTest& test) { return test(tag); });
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

void KvMemory::KeepChunk(const std::string& tenant, const std::string& key,
                         const std::shared_ptr<const Chunk>& chunk, const std::string& tag) {
  std::vector<Cache<const Chunk>::Evicted> evicted;
  const MutexLock lock(tiers_);
  host_chunks_->index().Erase(key);
  chunks_.Insert(tenant, key, chunk, chunk->bytes(), tag, &evicted);
  for (const auto& displaced : evicted) host_chunks_->Insert(displaced);
}

void KvMemory::EraseChunks(const TagTest& keys) {
  const MutexLock lock(tiers_);
  chunks_.EraseWhere(keys);
  host_chunks_->index().EraseWhere(keys);
}

void KvMemory::DropChunks(const std::string& tag) {
  const MutexLock lock(tiers_);
  chunks_.Drop(tag);
  host_chunks_->index().Drop(tag);
}

}  // namespace memshift
