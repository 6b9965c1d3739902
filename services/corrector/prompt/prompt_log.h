#pragma once

#include <string>
#include <vector>

#include "base/cache.h"
#include "memshift/v1/corrector.pb.h"
#include "services/corrector/prompt/built_prompt.h"

namespace memshift {

// Recent prompts as the dashboard shows them, in memory. Threads may share one.
class PromptLog {
 public:
  PromptLog(const Tokenizer& tokenizer, const KvMemory& memory)
      : tokenizer_(tokenizer), memory_(memory) {}

  // Returns its id. Of the misses that hold a token, the last counts.
  std::string Add(const Prompt& prompt, const PrefillOptions& options, const PrefillResult& result,
                  std::span<const MissedSpan> misses);
  // Null if it has gone, or is another tenant's.
  std::shared_ptr<const v1::ShownPrompt> Find(const std::string& tenant, const std::string& id);

  // Call after its namesake of KvMemory.
  void Withdraw(const TagTest& test) { prompts_.DropWhere(test); }

 private:
  static constexpr int64_t kBudgetBytes = 32 << 20;

  const Tokenizer& tokenizer_;
  const KvMemory& memory_;
  Cache<const v1::ShownPrompt> prompts_{kBudgetBytes};
};

}  // namespace memshift
