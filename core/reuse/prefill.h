#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/reuse/choice.h"
#include "core/reuse/kv_memory.h"
#include "core/reuse/method.h"
#include "core/schedule/scheduler.h"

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
  int spare_rows = 0;              // to admit for the answer, as far as the pool has them
  std::optional<Choice> choice;    // of the prompt, if the request is guarded
  bool state_before_last = false;  // of a hybrid, for an engine that computes the last token itself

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
  absl::Duration compute_time;
};

struct PrefillResult {
  Rows rows;                  // one per token of the prompt
  std::vector<float> logits;  // of the next token
  PrefillReport report;
  std::vector<TokenSpan> stale;  // the choice's passages that still rest on stored KV
  Rows spare;
  Rows state;                  // of a hybrid's recurrent layers; nothing else shares it
  std::vector<bool> computed;  // whether this request computed each token; empty for a turn
};

using Chunks = std::vector<std::shared_ptr<const Chunk>>;
using OnLayer = std::function<absl::Status(int layer, const Rows& rows)>;

// A prompt or a session's turn that has its rows, and knows what the caches hold of it.
class AdmittedPrompt {
 public:
  virtual ~AdmittedPrompt() = default;

  // The memories whose chunks it can use, by index.
  const std::vector<int>& wanted() const { return wanted_; }
  // With the counts of the tokens that need no computing. Empty for a turn and a hybrid.
  virtual PrefillReport cached() const { return {}; }

  // Computes the rest, and caches the result. Call once. There is a chunk for each wanted memory,
  // and a null one is computed in place. A turn and a hybrid do not call `on_layer`.
  virtual absl::StatusOr<PrefillResult> Compute(const Chunks& chunks,
                                                const OnLayer& on_layer = {}) = 0;

 protected:
  std::vector<int> wanted_;
};

// The arguments must outlive the result.
absl::StatusOr<std::unique_ptr<AdmittedPrompt>> AdmitPrompt(Scheduler& scheduler, KvMemory& memory,
                                                            const Prompt& prompt,
                                                            const PrefillOptions& options,
                                                            const Interrupt& interrupt);

// For those who take all stages in one call.
struct PrefillHooks {
  absl::StatusOr<PrefillResult> FetchAndCompute(AdmittedPrompt& admitted) const;

  Interrupt interrupt = Uninterrupted;
  std::function<Chunks(const std::vector<int>& memories)> fetch;
};
absl::StatusOr<PrefillResult> Prefill(Scheduler& scheduler, KvMemory& memory, const Prompt& prompt,
                                      const PrefillOptions& options, const PrefillHooks& hooks);

// The KV that decoding an answer has left, which the next turn can start from.
struct AnswerKv {
  std::vector<TokenId> tokens;  // without a stop token
  Rows rows;                    // of the first ones
  bool is_exact = false;        // All of the prompt's rows were.
  std::string tag;              // under which its text is withdrawn
};

}  // namespace memshift
