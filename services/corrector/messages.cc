#include "services/corrector/messages.h"

#include "base/sha256.h"
#include "core/reuse/answer_guard.h"
#include "services/common/durations.h"
#include "services/corrector/metrics.h"

namespace memshift {

absl::StatusOr<PrefillOptions> ParseReuseOptions(const v1::ReuseOptions& reuse) {
  PrefillOptions options;
  if (!v1::Mode_IsValid(reuse.mode())) return InvalidArgument("unknown mode");
  if (reuse.mode() == v1::MODE_FULL) options.mode = Mode::kFull;
  if (reuse.mode() == v1::MODE_EXACT) options.mode = Mode::kExact;
  if (!reuse.method().empty()) {
    ASSIGN_OR_RETURN(options.method, FindMethod(reuse.method()));
  }
  if (reuse.has_recompute()) {
    if (!(reuse.recompute() >= 0 && reuse.recompute() <= 1)) {
      return InvalidArgument("recompute must be from 0 to 1, not {}", reuse.recompute());
    }
    options.ratio = reuse.recompute();
  }
  return options;
}

absl::StatusOr<HeadRange> ParseSplit(const v1::HeadSplit& split, const KvShape& shape) {
  if (split.ranks() == 0 && split.rank() == 0) return HeadRange{0, shape.heads};
  RETURN_IF_ERROR(shape.CheckSplit(split.ranks()));
  if (split.rank() < 0 || split.rank() >= split.ranks()) {
    return InvalidArgument("there is no rank {} among {}", split.rank(), split.ranks());
  }
  return shape.HeadsOf(split.rank(), split.ranks());
}

v1::PlanResponse DescribePlan(const Runtime& runtime, const Prompt& prompt) {
  const Model& model = *runtime.model;
  v1::PlanResponse plan;
  plan.mutable_token_ids()->Add(prompt.tokens.begin(), prompt.tokens.end());
  for (const PromptMemory& memory : prompt.memories) {
    v1::MemorySpan& span = *plan.add_memories();
    span.set_first_token(memory.first);
    span.set_tokens(memory.tokens);
  }
  plan.set_plan_hash(
      FieldHasher().Add(model.fingerprint()).AddArray(std::span(prompt.tokens)).Finish());
  const KvShape shape = model.config().kv();
  plan.mutable_layout()->set_layers(shape.layers);
  plan.mutable_layout()->set_kv_heads(shape.heads);
  plan.mutable_layout()->set_head_dim(shape.head_dim);
  plan.mutable_layout()->set_state_rows(model.config().state_rows());
  plan.set_model_fingerprint(model.fingerprint());
  plan.set_model(runtime.name);
  return plan;
}

void SetFallback(const absl::Status& fault, v1::PrefillReport& report) {
  if (report.has_fallback() && absl::IsNotFound(fault)) return;
  report.mutable_fallback()->set_reason(FaultName(fault));
  report.mutable_fallback()->set_detail(Message(fault));
}

void DescribeChoice(const Choice& choice, v1::GuardReport& report) {
  int tokens = 0;
  for (const Passage& passage : choice.passages) tokens += passage.needed ? passage.span.tokens : 0;
  report.set_chosen_tokens(tokens);
  if (!choice.unclear) return;
  v1::GuardStep& step = *report.add_steps();
  step.set_reason(std::string(GuardStep::kUnclearChoice));
  step.set_tokens(tokens);
}

v1::PrefillTrailer MakeTrailer(const PrefillResult& result, const v1::PrefillReport& report) {
  v1::PrefillTrailer trailer;
  *trailer.mutable_report() = report;
  trailer.mutable_logits()->Add(result.logits.begin(), result.logits.end());
  for (const TokenSpan& span : result.stale) {
    v1::TokenRange& range = *trailer.add_stale();
    range.set_first_token(span.first);
    range.set_tokens(span.tokens);
  }
  return trailer;
}

void DescribeResult(const PrefillResult& result, v1::PrefillReport& report) {
  const PrefillReport& from = result.report;
  report.set_exact_tokens(from.exact_tokens);
  report.set_session_tokens(from.session_tokens);
  report.set_repaired_tokens(from.repaired_tokens);
  report.set_probe_tokens(from.probe_tokens);
  report.set_fresh_tokens(from.fresh_tokens);
  report.set_chunk_hits(from.chunk_hits);
  report.set_chunk_misses(from.chunk_misses);
  report.set_live_tokens(result.rows.size());
  if (from.below_break_even) {
    report.mutable_fallback()->set_reason("below_break_even");
    report.mutable_fallback()->set_detail("so few tokens are quicker to compute than to repair");
  }
  *report.mutable_queue_time() = ToProto(from.queue_time);
  *report.mutable_compute_time() = ToProto(from.compute_time);
}

}  // namespace memshift
