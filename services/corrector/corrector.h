#pragma once

#include <memory>
#include <string>

#include "core/session/turn.h"
#include "services/common/overload.h"
#include "services/corrector/corrector_state.h"

namespace memshift {

// A request, with its tokens and the way that it will reuse KV.
struct PlannedPrompt {
  TurnOptions options;  // Without a session, only `reuse` counts.
  std::string session;  // its id, or empty
  BuiltPrompt built;
  v1::PlanResponse plan;
  v1::PrefillReport report;
  std::vector<MissedSpan> misses;
  std::vector<Note> to_encode;  // for a later prompt; see RecurringText::Units
};

// A prompt whose KV is in the pool.
struct ComputedPrompt {
  PlannedPrompt planned;
  TurnResult turn;  // Without a session, only its `prefill` is set.
  std::shared_ptr<void> audit_pause;
  bool is_declined = false;             // Nothing was computed.
  std::function<void()> encode_missed;  // with Delivery::defers_encoding
};

// Where a prompt's KV goes.
struct Delivery {
  // These two hear of a prompt without a session while it is computed, and may be null.
  std::function<absl::Status(const PlannedPrompt&)> on_admitted;
  OnLayer on_layer;
  std::function<absl::Status(ComputedPrompt&)> deliver;
  int spare_rows = 0;                                  // as in PrefillOptions
  std::function<absl::Status(int tokens)> check_size;  // before any wait for rows; may be null
  bool keeps_stale = false;  // in the result, though nothing checks the answer against them
  // Asked before a prompt without a session is computed. It may be null.
  std::function<bool(const PlannedPrompt&, const Outlook&)> declines;
  bool defers_encoding = false;
};

// Turns prompts into KV in its pool. Threads may share one.
class Corrector {
 public:
  Corrector(std::unique_ptr<CorrectorState> state, const CorrectorOptions& options)
      : options_(options), state_(std::move(state)) {}

  absl::Status Prefill(const Caller& caller, const v1::PrefillRequest& request,
                       const Delivery& delivery);
  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller, const v1::PlanRequest& request);
  absl::StatusOr<v1::WarmResponse> Warm(const Caller& caller, const v1::WarmRequest& request);
  absl::StatusOr<v1::GetActivityResponse> GetActivity(const Caller& caller,
                                                      const v1::GetActivityRequest& request);

  // What a request was planned as, for an answer that comes back from another process.
  absl::StatusOr<PlannedPrompt> Replan(const Caller& caller, const v1::PrefillRequest& request);
  // The rows are in this pool. `version` is that of the session's turn.
  void KeepAnswer(const PlannedPrompt& planned, const std::string& version, AnswerKv answer);

  CorrectorState& state() { return *state_; }
  void RefreshMetrics();

 private:
  struct Admission;

  absl::Status RunStages(const Caller& caller, const v1::PrefillRequest& request,
                         const Delivery& delivery);
  absl::StatusOr<PlannedPrompt> Parse(const Caller& caller,
                                      const v1::PrefillRequest& request) const;
  absl::Status Plan(const Caller& caller, const v1::PrefillRequest& request, bool learns,
                    PlannedPrompt& planned);
  absl::StatusOr<Admission> Admit(const Caller& caller, ComputedPrompt& computed);
  Chunks Fetch(const Caller& caller, const std::vector<int>& wanted, PlannedPrompt& planned,
               std::vector<Note>& missed);
  void ReportDeclined(PlannedPrompt& planned) const;
  absl::Status Compute(const Caller& caller, bool checked, Admission admission,
                       const Chunks& chunks, const OnLayer& on_layer, ComputedPrompt& computed);

  absl::StatusOr<BuiltPrompt> Build(const Caller& caller, const v1::Prompt& prompt,
                                    const v1::SessionOptions& session);
  bool Detects(const v1::Prompt& prompt) const;
  void MarkRecurring(const v1::Chat& chat, bool learns, PlannedPrompt& planned);
  absl::Status ChooseGuard(bool checked, PlannedPrompt& planned) const;
  absl::Status CheckOpening(const Caller& caller, ComputedPrompt& computed);

  const CorrectorOptions options_;
  const std::unique_ptr<CorrectorState> state_;
  const Runtime& runtime_ = state_->runtime;
  const bool is_hybrid_ = runtime_.config.is_hybrid();
  KvMemory& memory_ = *state_->memory;
  CallLimit capacity_{options_.max_prefills, "prefills at once"};
};

}  // namespace memshift
