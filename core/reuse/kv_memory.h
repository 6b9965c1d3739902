#pragma once

#include <deque>
#include <memory>
#include <string>

#include "base/mutex.h"
#include "core/kv/host_chunks.h"
#include "core/kv/pool.h"
#include "core/kv/prefix_cache.h"
#include "core/model/model.h"
#include "core/reuse/shared_prefixes.h"
#include "core/schedule/eviction.h"
#include "core/text/tokenizer/token.h"

namespace memshift {

struct KvBudgets {
  int pool_rows = 0;
  // The prefix caches live in the pool, and give way to running requests.
  int exact_rows = 0;
  int repaired_rows = 0;
  size_t chunk_bytes = 0;
  size_t host_chunk_bytes = 0;
  int share_after = kDefaultShareAfter;  // as SharedPrefixes takes it
};

// A prompt's KV, computed on top of stored KV.
struct RepairedPrompt {
  std::vector<TokenId> tokens;
  Rows rows;
  int exact_tokens = 0;     // how many of the first rows equal a full prefill's
  std::vector<bool> stale;  // whether each row is a stored one, corrected
};

// All the KV that a corrector holds. Threads may share it.
//
// Keys are derived from content, so a changed note never matches old KV. Withdrawing a note's tag
// is about not keeping what its owner has taken back.
class KvMemory {
 public:
  // A moment in the history of withdrawals.
  using Version = uint64_t;

  static absl::StatusOr<std::unique_ptr<KvMemory>> Create(const Model& model,
                                                          const KvBudgets& budgets);

  KvPool& pool() { return *pool_; }
  Evictor& evictor() { return evictor_; }
  PrefixCache& exact() { return exact_; }                        // KV that equals a full prefill's
  Cache<const RepairedPrompt>& repaired() { return repaired_; }  // counted in rows
  Cache<const Chunk>& chunks() { return chunks_; }
  HostChunks& host_chunks() { return *host_chunks_; }
  SharedPrefixes& shared() { return shared_; }

  // Makes a chunk hot. Those that it displaces move to the host, so the tiers' sizes add up.
  void KeepChunk(const std::string& tenant, const std::string& key,
                 const std::shared_ptr<const Chunk>& chunk, const std::string& tag);
  // These drop chunks in both tiers.
  void DropChunks(const std::string& tag);
  void EraseChunks(const TagTest& keys);
  // Drops every cached KV that has such a tag. The test is kept for a while.
  void Withdraw(const TagTest& test);
  void WithdrawAll();

  Version version() const;
  bool WasWithdrawn(const std::string& tag, Version since) const;
  // For work that read a note at version `since`, and has now cached KV for it: if the note was
  // withdrawn meanwhile, drops that KV too and returns true.
  bool DropIfWithdrawn(const std::string& tag, Version since);

 private:
  KvMemory(std::unique_ptr<KvPool> pool, std::unique_ptr<HostChunks> host_chunks,
           const KvBudgets& budgets);
  void Drop(const std::string& tag);

  std::unique_ptr<KvPool> pool_;
  SharedPrefixes shared_;
  PrefixCache exact_;
  Cache<const RepairedPrompt> repaired_;
  Evictor evictor_;
  Cache<const Chunk> chunks_;
  std::unique_ptr<HostChunks> host_chunks_;
  Mutex tiers_;  // Held while a chunk is in neither, so that no drop misses it.

  mutable Mutex mutex_;
  Version version_ GUARDED_BY(mutex_) = 0;
  std::deque<TagTest> latest_withdrawals_ GUARDED_BY(mutex_);
};

}  // namespace memshift
