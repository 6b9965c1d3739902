#include "services/worker/answer.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "base/secret.h"
#include "base/status.h"
#include "services/common/durations.h"

namespace memshift {

void AnswerPart::Append(AnswerPart more) {
  text += more.text;
  std::ranges::move(more.calls, std::back_inserter(calls));
  std::ranges::move(more.logprobs, std::back_inserter(logprobs));
}

Answer::Answer(const ModelText& model, ChatRequest request, Interrupt interrupt)
    : model_(model), request_(std::move(request)), interrupt_(std::move(interrupt)) {
  if (!request_.callable.empty()) {
    call_reader_.emplace(model.chat_template->call_format(), request_.callable,
                         request_.forces_call());
  }
}

absl::Status Answer::Begin(Engine& engine) {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(decoding_, engine.Begin(request_, interrupt_, report_.prompt));
  const v1::PrefillReport& prefill = report_.prompt.prefill;
  const absl::Duration stages = FromProto(prefill.plan_time()) + FromProto(prefill.queue_time()) +
                                FromProto(prefill.fetch_time()) + FromProto(prefill.compute_time());
  report_.transfer_time = std::max(absl::Now() - start - stages, absl::ZeroDuration());
  return absl::OkStatus();
}

absl::StatusOr<AnswerPart> Answer::Next() {
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(DecodedStep step, decoding_->Next());
  report_.completion_tokens = step.completion_tokens;
  for (v1::GuardStep& guard_step : step.guard_steps) {
    *report_.prompt.prefill.mutable_guard()->add_steps() = std::move(guard_step);
  }
  AnswerPart part = CutAtStop(step);
  if (call_reader_) TakeCalls(part, step.finish_reason);
  report_.finish_reason = step.finish_reason;
  report_.decode_time += absl::Now() - start;
  if (finished()) std::exchange(decoding_, nullptr)->Finish();
  return part;
}

AnswerPart Answer::CutAtStop(DecodedStep& step) {
  for (TokenLogprobs& token : step.logprobs) {
    if (std::ranges::count(model_.config.stop_tokens, token.drawn.token) > 0) continue;
    held_logprobs_.emplace_back(decoded_bytes_, std::move(token));
  }
  decoded_bytes_ += step.text.size();
  AnswerPart part{stop_filter_.Push(step.text)};
  const bool ends_uncut = !step.finish_reason.empty() && !stop_filter_.stopped();
  if (ends_uncut) part.text += stop_filter_.Flush();
  if (stop_filter_.stopped()) step.finish_reason = "stop";
  shown_bytes_ += part.text.size();
  for (; !held_logprobs_.empty() && (ends_uncut || held_logprobs_.front().first < shown_bytes_);
       held_logprobs_.pop_front()) {
    part.logprobs.push_back(std::move(held_logprobs_.front().second));
  }
  return part;
}

void Answer::TakeCalls(AnswerPart& part, std::string& finish_reason) {
  CallReader::Found found = call_reader_->Push(part.text);
  if (!found.calls.empty() && (!request_.parallel_calls || request_.forces_call())) {
    found.calls.resize(1);
    finish_reason = "stop";
  } else if (!finish_reason.empty()) {
    found.text += call_reader_->Flush();
  }
  for (ToolCall& call : found.calls) {
    call.id = model_.chat_template->call_format().id_prefix + NewSecret().substr(0, 9);
  }
  calls_ += found.calls.size();
  if (calls_ > 0 && finish_reason == "stop") finish_reason = "tool_calls";
  part.text = std::move(found.text);
  part.calls = std::move(found.calls);
}

}  // namespace memshift
