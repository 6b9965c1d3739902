#pragma once

#include <memory>
#include <string>

#include "core/session/turn.h"
#include "eval/harness/chunk_library.h"
#include "eval/sessions/recorded_runs.h"

namespace memshift {

struct SessionRunOptions {
  RuntimeOptions runtime;
  RunSample sample;
  int budget = 0;  // 0 is each run's system span and kUsualAllowance
  std::string head;
  Codec codec = kDefaultCodec;
  Interrupt interrupt = Uninterrupted;
};

inline constexpr int kUsualAllowance = 512;

// A corrector's sessions without its services, and the recorded runs to put through them.
class SessionRunner {
 public:
  // The pool holds `sessions` that drop nothing. Runs that would never pass the budget are left
  // out. All that can be wrong in the file is found before the model loads.
  static absl::StatusOr<std::unique_ptr<SessionRunner>> Create(const SessionRunOptions& options,
                                                               int sessions);

  const Runtime& runtime() const { return *runtime_; }
  const std::vector<RecordedRun>& runs() const { return runs_; }
  const SessionContext& context() const { return *context_; }
  int BudgetOf(const RecordedRun& run) const;

  // A turn of the tenant's session `id`. Tenants warm no cache for each other.
  absl::StatusOr<TurnResult> Turn(const std::string& tenant, const std::string& id,
                                  const Transcript& transcript, TurnOptions options);
  // Encodes the prompt's memories, so that a turn finds them.
  absl::StatusOr<Chunks> Encode(const Prompt& prompt);
  struct Followed {
    std::vector<float> logits;  // that lead to each token of the reply
    double paged_reads = 0;
    std::vector<float> attention;  // that the reply pays to each live row, if it was watched
  };
  // Each token reads the pages as it would if it were decoded.
  absl::StatusOr<Followed> Follow(const TurnResult& turn, std::span<const TokenId> reply,
                                  bool watches = false);
  void EndSessions() { table_->WithdrawAll(); }

 private:
  explicit SessionRunner(const SessionRunOptions& options) : options_(options) {}

  const SessionRunOptions& options_;
  std::unique_ptr<Runtime> runtime_;
  std::vector<RecordedRun> runs_;
  std::unique_ptr<RetentionHead> head_;
  std::unique_ptr<KvMemory> memory_;
  std::optional<ChunkLibrary> notes_;
  std::optional<PageCache> pages_;
  std::optional<SessionTable> table_;
  std::optional<SessionContext> context_;
};

}  // namespace memshift
