#include "services/worker/built_in_decoding.h"

#include <algorithm>
#include <numeric>

namespace memshift {

BuiltInDecoding::BuiltInDecoding(const Runtime& runtime, DecodePool& pool,
                                 const ChatRequest& request, const Interrupt& interrupt)
    : runtime_(runtime), pool_(pool), request_(request), interrupt_(interrupt) {
  StartConstraint();
}

void BuiltInDecoding::StartConstraint() {
  if (request_.forces_call()) {
    constraint_.emplace(request_.callable, runtime_.chat_template->call_format().arguments_key);
  } else if (request_.schema) {
    constraint_ = JsonConstraint();
  }
}

absl::StatusOr<PromptReport> BuiltInDecoding::Prefill(const CorrectorClient& corrector,
                                                      DeviceImports* imports) {
  v1::PrefillRequest request = request_.prefill;
  request.set_guards_answer(true);
  PromptReport report;
  std::vector<TokenId> prompt;
  PrefillReader reader{
      .on_header =
          [&](const v1::PrefillHeader& header) {
            report.transfer = header.has_device_memory()  ? "cuda_ipc"
                              : header.uses_shared_ring() ? "shared_memory"
                                                          : "inline";
            report.tokens = header.plan().token_ids_size();
            prompt.assign(header.plan().token_ids().begin(), header.plan().token_ids().end());
            return Admit(request, header);
          },
      .on_block =
          [this](const v1::KvBlock& block, std::span<const std::byte> payload) {
            const auto slots =
                std::span(rows_.sent_slots).subspan(block.first_token(), block.tokens());
            return pool_.kv().Write({block.layer(), slots, {0, config_.heads.kv_heads}},
                                    payload.data());
          },
      .interrupt = interrupt_};
  if (imports != nullptr)
    reader.open_device_memory = std::bind_front(&DeviceImports::Open, imports);
  if (request.has_session()) {
    if (const auto held = pool_.held().Find(SessionKeyOf(request_.tenant, request))) {
      request.mutable_session()->set_held_version(held->version);
    }
  }
  auto streamed = corrector.Prefill(request, reader);
  if (absl::IsAborted(streamed.status()) && request.has_session()) {
    request.mutable_session()->clear_held_version();
    streamed = corrector.Prefill(request, reader);
  }
  ASSIGN_OR_RETURN(const v1::PrefillTrailer trailer, std::move(streamed));
  sampler_.emplace(request_.sampling, prompt);
  StartGuard(trailer, std::move(prompt));
  if (request.has_session())
    pool_.held().Put(SessionKeyOf(request_.tenant, request), std::move(rows_.turn));
  if (trailer.logits_size() != config_.vocabulary) return DataLoss("the stream lacks its logits");
  logits_.assign(trailer.logits().begin(), trailer.logits().end());
  report.prefill = trailer.report();
  return report;
}

absl::Status BuiltInDecoding::Admit(const v1::PrefillRequest& request,
                                    const v1::PrefillHeader& header) {
  const v1::KvLayout& layout = header.plan().layout();
  if (header.plan().model_fingerprint() != runtime_.model->fingerprint() ||
      KvShape{layout.layers(), header.heads(), layout.head_dim()} != config_.kv()) {
    return FailedPrecondition("the corrector runs another model than this worker's {}",
                              runtime_.name);
  }
  prompt_rows_ = PromptRows::CountOf(header);
  if (prompt_rows_ == 0 || header.has_session() != request.has_session()) {
    return DataLoss("the stream is not of this request");
  }
  positions_.resize(prompt_rows_);
  std::iota(positions_.begin(), positions_.end(), 0);
  std::ranges::copy(header.session().positions(), positions_.begin());
  const int first_position = positions_.back() + 1;  // of the answer
  if (first_position > config_.context) {
    return OutOfRange("the prompt has {} tokens, but the worker's context is {}", first_position,
                      config_.context);
  }
  // The last token of an answer is never fed back, so it needs no row.
  const int room =
      std::min(config_.context - first_position, pool_.kv().rows().capacity() - prompt_rows_);
  max_tokens_ = std::min(request_.max_tokens.value_or(INT32_MAX), std::max(room, 0) + 1);
  ASSIGN_OR_RETURN(rows_, PromptRows::Admit(pool_, request_.tenant, request, header,
                                            max_tokens_ - 1, interrupt_));
  return absl::OkStatus();
}

// The guard counts rows, which in a session are only the live tokens.
void BuiltInDecoding::StartGuard(const v1::PrefillTrailer& trailer, std::vector<TokenId> prompt) {
  const bool has_gaps = prompt_rows_ < prompt.size();
  const std::vector<int32_t>& live = rows_.turn.tokens;
  const auto entry_of = [&](int64_t token) -> int {
    if (has_gaps) return std::ranges::lower_bound(live, token) - live.begin();
    return std::clamp<int64_t>(token, 0, prompt_rows_);
  };
  std::vector<TokenSpan> stale;
  for (const v1::TokenRange& range : trailer.stale()) {
    const int first =
        std::max(entry_of(range.first_token()), stale.empty() ? 0 : stale.back().end());
    const int end = entry_of(int64_t{range.first_token()} + range.tokens());
    if (first < end) stale.push_back({first, end - first});
  }
  for (size_t entry = 0; has_gaps && entry < live.size(); ++entry) {
    prompt[entry] = prompt[live[entry]];
  }
  prompt.resize(prompt_rows_);
  guard_.emplace(*runtime_.tokenizer, std::move(prompt), std::move(stale),
                 entry_of(trailer.report().exact_tokens()), has_gaps);
}

absl::StatusOr<DecodedStep> BuiltInDecoding::Next() {
  while (sent_ == safe_) RETURN_IF_ERROR(Advance());
  const TokenId token = drawn_[sent_++];
  DecodedStep step{.completion_tokens = sent_};
  if (request_.top_logprobs) {
    step.logprobs.push_back(std::move(logprobs_.front()));
    logprobs_.pop_front();
  }
  if (std::ranges::count(config_.stop_tokens, token) == 0) step.text = detokenizer_.Push(token);
  if (sent_ == drawn_.size()) step.finish_reason = finish_reason_;
  if (!step.finish_reason.empty()) step.text += detokenizer_.Flush();
  for (const GuardStep& taken : std::span(guard_->steps()).subspan(reported_steps_)) {
    v1::GuardStep& told = step.guard_steps.emplace_back();
    told.set_reason(std::string(taken.reason));
    told.set_answer_token(taken.answer_token);
    told.set_tokens(taken.tokens);
  }
  reported_steps_ = guard_->steps().size();
  return step;
}

// Draws one token, and asks the guard.
absl::Status BuiltInDecoding::Advance() {
  if (std::exchange(logits_are_spent_, true)) RETURN_IF_ERROR(Compute({.decodes = true}));
  const TokenId token = drawn_.emplace_back(Draw());
  if (request_.top_logprobs)
    logprobs_.push_back(LogprobsOf(token, logits_, *request_.top_logprobs));
  if (drawn_.size() == max_tokens_) finish_reason_ = "length";
  if (std::ranges::count(config_.stop_tokens, token) > 0 ||
      (constraint_ && constraint_->complete())) {
    finish_reason_ = "stop";
  }
  const AnswerGuard::Verdict verdict = guard_->Check(drawn_, !finish_reason_.empty());
  safe_ = verdict.safe;
  return verdict.mend.empty() ? absl::OkStatus() : Mend(verdict.mend);
}

// Takes back the tokens that are not safe, and computes these entries and the rest of the answer.
absl::Status BuiltInDecoding::Mend(std::span<const int32_t> entries) {
  drawn_.resize(safe_);
  if (request_.top_logprobs) logprobs_.resize(safe_ - sent_);
  finish_reason_.clear();
  sampler_->Rewind(drawn_);
  StartConstraint();
  for (const TokenId token : drawn_) {
    if (constraint_) constraint_->Push(runtime_.tokenizer->TokenBytes(token));
  }
  // A session's next turn builds on the rows as the corrector sent them.
  if (request_.prefill.has_session()) RETURN_IF_ERROR(rows_.lease->Renew(entries, interrupt_));
  Sequence sequence;
  for (const int32_t entry : entries) {
    sequence.computed.push_back({entry, positions_[entry], guard_->prompt()[entry]});
  }
  logits_are_spent_ = false;
  return Compute(std::move(sequence));
}

TokenId BuiltInDecoding::Draw() {
  if (!constraint_) return sampler_->Next(logits_);
  const Tokenizer& tokenizer = *runtime_.tokenizer;
  const TokenId token = sampler_->Next(
      logits_, [&](TokenId next) { return constraint_->Allows(tokenizer.TokenBytes(next)); });
  constraint_->Push(tokenizer.TokenBytes(token));
  return token;
}

// Adds the answer's last token to a decode step, and all of its tokens to any other pass.
absl::Status BuiltInDecoding::Compute(Sequence sequence) {
  const int drawn = drawn_.size();
  RETURN_IF_ERROR(rows_.lease->Reach(prompt_rows_ + drawn, interrupt_));
  sequence.slots = rows_.lease->slots().first(prompt_rows_ + drawn);
  for (int i = sequence.decodes ? drawn - 1 : 0; i < drawn; ++i) {
    sequence.computed.push_back({prompt_rows_ + i, positions_.back() + 1 + i, drawn_[i]});
  }
  sequence.logits = std::move(logits_);
  RETURN_IF_ERROR(
      runtime_.batcher
          ->Run({.pool = &pool_.kv(), .sequences = {&sequence}, .interrupt = interrupt_})
          .status());
  logits_ = std::move(sequence.logits);
  return absl::OkStatus();
}

}  // namespace memshift
