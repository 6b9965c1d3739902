// Takes the tokens that a session lacks. That is one step, unless the context or the pool cannot
// hold them all. A step brings back the fixed tokens, computes, and then keeps the best rows
// that fit the budget.
#pragma once

#include <span>
#include <vector>

#include "core/reuse/fill.h"
#include "core/session/carry_over.h"
#include "core/session/turn.h"

namespace memshift {

// The most free rows that finishing the session's transcript in one step can take.
int RowsToFinish(const Session& session, std::span<const StaleToken> stale, int budget, int reserve,
                 int context);

struct StepInputs {
  const SessionContext& context;
  const TurnOptions& options;
  const Interrupt& interrupt;
  const std::vector<int>& memories;  // that the turn wants, by index
  const Chunks& stored;              // of those
  Session& session;
  SlotMap& map;
  SecondTier& tier;
  std::span<const StaleToken> stale;
  int budget;
  int reserve;  // positions for the answer
};

class Steps : private StepInputs {
 public:
  Steps(const StepInputs& inputs, TurnResult& result);

  absl::Status Run();

 private:
  // Of a token that has no place yet: false if it was dropped before the memories changed.
  bool NeedsRow(int token) const { return stale_of_[token] == nullptr || stale_of_[token]->live(); }
  int StepEnd() const;
  absl::Status Step(int end);
  std::vector<int32_t> GiveUpNeededRows(int room, std::vector<bool>& rows);
  absl::Status MakePositions(const std::vector<bool>& rows, int free);
  absl::StatusOr<std::vector<int32_t>> Restore(std::span<const int32_t> tokens);
  absl::Status Compute(int first, std::span<const int32_t> lost);
  bool MayScan(const PagedRows& paged, const std::vector<bool>& held) const;
  absl::StatusOr<std::vector<ReusedChunk>> FindChunks(int first);
  absl::Status Prune(std::vector<bool> kept);
  std::function<bool(int token)> Keepable() const;
  absl::Status Prefetch(const std::vector<bool>& kept);
  absl::Status DropAllBut(const std::vector<bool>& kept);

  TurnResult& result_;
  const Retention& rule_ = *options.retention;
  const Transcript& transcript_ = session.transcript;
  std::vector<TokenPlace>& places_ = session.places;
  const int size_ = transcript_.size();
  const int limit_ = context.model().config().context;
  const std::vector<bool> fixed_ = transcript_.Fixed();
  const std::vector<bool> needed_ = NeededTokens(options.reuse, size_);
  std::vector<const TokenPlace*> stale_of_;  // for each token, or null

  // Of the step at hand.
  std::vector<int32_t> live_;
  std::vector<float> watched_;
  std::vector<float> logits_;
  int latest_ = 0;
};

}  // namespace memshift
