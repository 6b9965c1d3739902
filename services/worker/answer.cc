#include "services/worker/answer.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"
#include "core/reuse/answer_guard.h"
#include "services/common/durations.h"

namespace memshift {

int AnswerReport::CachedTokens() const {
  const v1::PrefillReport& prefill = prompt.prefill;
  int approximate = prefill.session_tokens() + prefill.repaired_tokens();
  for (const v1::GuardStep& step : prefill.guard().steps()) {
    // That step's tokens are among the probes.
    if (step.reason() != GuardStep::kUnclearChoice) approximate -= step.tokens();
  }
  return prefill.exact_tokens() + std::max(approximate, 0);
}

absl::Status Answer::Begin(Engine& engine) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(decoding_, engine.Begin(request_, interrupt_, report_.prompt));
  const v1::PrefillReport& prefill = report_.prompt.prefill;
  const absl::Duration stages = FromProto(prefill.plan_time()) + FromProto(prefill.queue_time()) +
                                FromProto(prefill.fetch_time()) + FromProto(prefill.compute_time());
  report_.transfer_time = std::max(absl::Now() - start - stages, absl::ZeroDuration());
  reader_ = std::make_unique<AnswerReader>(
      model_.chat_template->format(),
      AnswerReader::Options{.start = report_.prompt.start,
                            .tools = request_.callable,
                            .text_is_data = request_.rules.text.has_value(),
                            .is_plain = request_.is_plain(),
                            .one_call = request_.one_call});
  return absl::OkStatus();
}

absl::Status Answer::Next() {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(DecodedStep step, decoding_->Next());
  const int tokens =
      step.completion_tokens - std::exchange(report_.completion_tokens, step.completion_tokens);
  for (v1::GuardStep& guard_step : step.guard_steps) {
    *report_.prompt.prefill.mutable_guard()->add_steps() = std::move(guard_step);
  }
  const bool was_thinking = reader_->in_thought();
  Read(CutAtStop(step), step.finish_reason);
  if (was_thinking || reader_->in_thought()) report_.reasoning_tokens += tokens;
  report_.finish_reason = step.finish_reason;
  report_.paged_reads = step.paged_reads;
  report_.stop_string = stop_filter_.stopped_at();
  report_.decode_time += absl::Now() - start;
  if (finished()) std::exchange(decoding_, nullptr)->Finish();
  return absl::OkStatus();
}

std::string Answer::CutAtStop(DecodedStep& step) {
  for (TokenLogprobs& token : step.logprobs) {
    if (std::ranges::count(model_.config.stop_tokens, token.drawn.token) > 0) continue;
    held_logprobs_.emplace_back(decoded_bytes_, std::move(token));
  }
  decoded_bytes_ += step.text.size();
  std::string text = stop_filter_.Push(step.text);
  const bool ends_uncut = !step.finish_reason.empty() && !stop_filter_.stopped();
  if (ends_uncut) text += stop_filter_.Flush();
  if (stop_filter_.stopped()) step.finish_reason = "stop";
  shown_bytes_ += text.size();
  for (; !held_logprobs_.empty() && (ends_uncut || held_logprobs_.front().first < shown_bytes_);
       held_logprobs_.pop_front()) {
    logprobs_.push_back(std::move(held_logprobs_.front().second));
  }
  return text;
}

void Answer::Read(const std::string& text, std::string& finish_reason) {
  reader_->Push(text);
  if (reader_->is_done()) finish_reason = "stop";
  if (!finish_reason.empty()) reader_->Finish(/*cut=*/finish_reason == "length");
  if (reader_->calls() > 0 && finish_reason == "stop") finish_reason = "tool_calls";
  for (std::vector<AnswerBlock>& blocks = reader_->blocks(); named_blocks_ < blocks.size();
       ++named_blocks_) {
    blocks[named_blocks_].id = model_.chat_template->format().id_prefix + NewSecret().substr(0, 9);
  }
}

}  // namespace memshift
