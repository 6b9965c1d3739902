#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/model/batcher.h"
#include "core/reuse/choice.h"
#include "core/reuse/kv_memory.h"
#include "core/reuse/method.h"

namespace memshift {

enum class Mode {
  kFull,    // reads and writes no cache
  kExact,   // reuses exact prefixes
  kRepair,  // also reuses memories
};

struct PrefillOptions {
  Mode mode = Mode::kRepair;
  // Setting either of these two asks for just that: there is no guard, and even a prompt that would
  // be quicker to compute is repaired.
  const Method* method = nullptr;
  std::optional<double> ratio;
  std::string tenant;
  std::string user;
  KvMemory::Version notes_read_at = 0;
  std::optional<double> default_ratio;  // an operator's, in place of the method's own
  Priority priority = Priority::kRequest;
  std::optional<Choice> choice;  // of the prompt, if the request is guarded

  bool WantsGuard() const { return mode == Mode::kRepair && method == nullptr && !ratio; }
  // Names how this request repairs, or is empty if it does not. Rows pass only between equals.
  std::string Repairer() const;
  const Method& ChosenMethod() const { return method != nullptr ? *method : DefaultMethod(); }
  double ChosenRatio() const {
    return ratio.value_or(default_ratio.value_or(ChosenMethod().ratio));
  }
  bool WorthRepairing(const Model& model, int tokens) const {
    return method != nullptr || ratio || tokens >= model.backend().traits().break_even_tokens;
  }
};

// All run on the caller's thread, in this order.
struct PrefillHooks {
  Interrupt interrupt = Uninterrupted;
  // The request has its rows, and will be computed.
  std::function<absl::Status()> on_admitted = [] { return absl::OkStatus(); };
  // The chunks of these memories, by index. A null one is computed in place.
  std::function<std::vector<std::shared_ptr<const Chunk>>(const std::vector<int>& memories)> fetch;
  std::function<absl::Status(int layer, const Rows& rows)> on_layer;
};

struct PrefillReport {
  // These five sum to the prompt.
  int exact_tokens = 0;
  int session_tokens = 0;  // from earlier requests' approximate KV, live or dropped
  int repaired_tokens = 0;
  int probe_tokens = 0;
  int fresh_tokens = 0;

  int chunk_hits = 0;
  int chunk_misses = 0;
  int missed_tokens = 0;  // of those misses, among the fresh ones
  bool below_break_even = false;
  // The memories' token-layers that were computed in any pass, as a share of all of theirs.
  double cost = 0;

  absl::Duration queue_time;
  absl::Duration fetch_time;
  absl::Duration compute_time;
};

struct PrefillResult {
  Rows rows;                  // one per token of the prompt
  std::vector<float> logits;  // of the next token
  PrefillReport report;
  std::vector<TokenSpan> stale;  // the choice's passages that still rest on stored KV
};

// Computes a prompt's KV into the pool, reusing what its mode allows, and caches the result.
absl::StatusOr<PrefillResult> Prefill(Batcher& batcher, KvMemory& memory, const Prompt& prompt,
                                      const PrefillOptions& options, const PrefillHooks& hooks);

}  // namespace memshift
