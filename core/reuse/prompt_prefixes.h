#pragma once

#include <string>
#include <vector>

#include "core/reuse/prefill.h"

namespace memshift {

// One prompt's dealings with the two prefix caches. The exact cache is per tenant. The other is
// also keyed by user, method, ratio and chunks, and only repair requests see it.
class PromptPrefixes {
 public:
  struct Match {
    Rows rows;             // never the last token's, which must be computed for its logits
    int exact_tokens = 0;  // how many of the rows equal a full prefill's
  };

  PromptPrefixes(KvMemory& memory, const Prompt& prompt, const PrefillOptions& options);

  Match Find() const;

  // The first `exact_tokens` of `rows` equal a full prefill's. Any more are the rest of the prompt.
  void Keep(const Rows& rows, int exact_tokens) const;

 private:
  Rows MatchWholeMemories(PrefixCache& cache, const std::string& scope,
                          const std::vector<PrefixCache::Symbol>& symbols) const;

  KvMemory& memory_;
  const Prompt& prompt_;
  const PrefillOptions& options_;
  std::vector<PrefixCache::Symbol> tokens_;
  std::string repair_scope_;
  std::vector<PrefixCache::Symbol> repair_symbols_;
};

}  // namespace memshift
