// The computing half of a prefill, which a session's turn shares.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/reuse/prefill.h"

namespace memshift {

// The memories that `is_new`, by index, unless they would be quicker to compute.
std::vector<int> WantedMemories(const Model& model, const Prompt& prompt,
                                const PrefillOptions& options, PrefillReport& report,
                                const std::function<bool(const PromptMemory&)>& is_new);

// Each of their chunks that is not missing, at its place in the prompt.
std::vector<ReusedChunk> PlaceChunks(const Prompt& prompt, const std::vector<int>& wanted,
                                     const Chunks& chunks, PrefillReport& report);

// These three are empty, or all false, for a request with no choice. `stale` says of the prompt's
// first tokens whether each has a stored row.
std::vector<bool> NeededTokens(const PrefillOptions& options, int tokens);
// The tokens of needed passages that have such a row.
std::vector<int32_t> NewlyNeeded(const PrefillOptions& options, const std::vector<bool>& stale);
std::vector<TokenSpan> StalePassages(const PrefillOptions& options, const std::vector<bool>& stale);

// A slot map to fill. Its entries count as positions here, whatever their true ones.
struct Fill {
  std::span<const TokenId> tokens;  // of each entry
  std::vector<bool> held;           // whether an entry has its KV; never the last
  std::vector<bool> needed;         // whether it is computed even if a chunk has it
  std::vector<bool> stale;          // whether its row is a stored one, corrected; kept up to date
  Sequence sequence;                // with its slots and chunks; it gets the logits
  Interrupt interrupt = Uninterrupted;
  std::function<absl::Status(int layer)> on_layer;
};

// Repairs the chunks' entries and computes the others that are not held. Adds to the report.
absl::Status FillRows(Scheduler& scheduler, KvPool& pool, const PrefillOptions& options, Fill& fill,
                      PrefillReport& report);

}  // namespace memshift
