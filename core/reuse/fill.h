// The computing half of a prefill, which a session's turn shares.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/reuse/prefill.h"

namespace memshift {

// The chunks of the `wanted` memories, each at its place in the prompt. It leaves out those that
// are missing, and all of them if they would be quicker to compute.
std::vector<ReusedChunk> FetchMemories(const Model& model, const Prompt& prompt,
                                       const std::vector<int>& wanted,
                                       const PrefillOptions& options, const PrefillHooks& hooks,
                                       PrefillReport& report);

// A slot map to fill. Its entries count as positions here, whatever their true ones.
struct Fill {
  std::span<const TokenId> tokens;  // of each entry
  std::vector<bool> held;           // whether an entry has its KV; never the last
  Sequence sequence;                // with its slots and chunks; it gets the logits
  Interrupt interrupt = Uninterrupted;
  std::function<absl::Status(int layer)> on_layer;
};

// Repairs the chunks' entries and computes the others that are not held. Adds to the report.
absl::Status FillRows(Batcher& batcher, KvPool& pool, const PrefillOptions& options, Fill& fill,
                      PrefillReport& report);

}  // namespace memshift
