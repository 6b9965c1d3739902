#pragma once

#include <string>
#include <vector>

#include "core/reuse/prefill.h"

namespace memshift {

// One prompt's dealings with the two prefix caches.
//
// A user's exact KV serves only that user, but for the first messages if SharedPrefixes says so.
// Those match only whole. So do all messages of requests without a user, which are many people's.
//
// Repaired KV depends on the question that its probes were chosen for. So it is kept as a whole
// prompt, and serves only one that goes on from all of that prompt's messages, with the same user,
// method, ratio, guard and chunks.
class PromptPrefixes {
 public:
  struct Match {
    Rows rows;                // never the last token's, which must be computed for its logits
    int exact_tokens = 0;     // how many of the rows equal a full prefill's
    std::vector<bool> stale;  // for each row, as in RepairedPrompt
  };

  PromptPrefixes(KvMemory& memory, const Prompt& prompt, const PrefillOptions& options);

  // What stands for each token in the exact cache.
  std::span<const PrefixCache::Symbol> symbols() const { return symbols_; }

  Match FindExact() const;
  Match Find() const;  // in both caches

  // The first `tokens` of `rows` equal a full prefill's.
  void KeepExact(const Rows& rows, int tokens) const;
  // `whole` has the rows of all of the prompt, `inherited` of them from a repaired one.
  void KeepRepaired(Match whole, int inherited) const;
  // Call last. It keeps nothing unless a cache still has the whole prompt.
  void KeepAnswer(AnswerKv answer);

 private:
  void MakeSymbols();
  uint64_t OwnSalt(const std::string& digest) const;
  void MakeRepairKeys();
  std::string AnswerKey(const std::string& key, std::span<const TokenId> answer) const;
  void InsertRepaired(RepairedPrompt whole, int own_rows) const;
  int BeforeUnguarded(const std::vector<bool>& stale, int tokens) const;
  int BeforeCutMemory(int tokens) const;
  void DropWithdrawn() const;

  KvMemory& memory_;
  const Prompt& prompt_;
  const PrefillOptions& options_;
  std::vector<Dependency> dependencies_ = prompt_.Dependencies();
  std::vector<PrefixCache::Symbol> symbols_{prompt_.tokens.begin(), prompt_.tokens.end()};
  int shared_tokens_ = 0;
  std::string digest_;  // of the whole prompt
  uint64_t user_salt_ = 0;
  // For each message from the first memory's on: the key of the prompt that ends with it, and
  // that of the prompt with its answer.
  std::vector<std::string> repair_keys_;
};

}  // namespace memshift
