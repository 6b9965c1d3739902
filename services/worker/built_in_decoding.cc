#include "services/worker/built_in_decoding.h"

#include <algorithm>

namespace memshift {

BuiltInDecoding::BuiltInDecoding(const Runtime& runtime, DecodePool& pool,
                                 const ChatRequest& request, const Interrupt& interrupt)
    : runtime_(runtime), pool_(pool), request_(request), interrupt_(interrupt) {
  if (request.forces_call()) {
    constraint_.emplace(request.callable, runtime.chat_template->call_format().arguments_key);
  } else if (request.schema) {
    constraint_ = JsonConstraint();
  }
}

absl::StatusOr<PromptReport> BuiltInDecoding::Prefill(const CorrectorClient& corrector,
                                                      DeviceImports* imports) {
  v1::PrefillRequest request = request_.prefill;
  PromptReport report;
  PrefillReader reader{
      .on_header =
          [&](const v1::PrefillHeader& header) {
            report.transfer = header.has_device_memory()  ? "cuda_ipc"
                              : header.uses_shared_ring() ? "shared_memory"
                                                          : "inline";
            report.tokens = header.plan().token_ids_size();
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
  first_position_ =
      header.has_session() ? *header.session().positions().rbegin() + 1 : prompt_rows_;
  if (first_position_ > config_.context) {
    return OutOfRange("the prompt has {} tokens, but the worker's context is {}", first_position_,
                      config_.context);
  }
  // The last token of an answer is never fed back, so it needs no row.
  const int room =
      std::min(config_.context - first_position_, pool_.kv().rows().capacity() - prompt_rows_);
  max_tokens_ = std::min(request_.max_tokens.value_or(INT32_MAX), std::max(room, 0) + 1);
  ASSIGN_OR_RETURN(rows_, PromptRows::Admit(pool_, request_.tenant, request, header,
                                            max_tokens_ - 1, interrupt_));
  return absl::OkStatus();
}

absl::StatusOr<DecodedStep> BuiltInDecoding::Next() {
  if (drawn_ > 0) RETURN_IF_ERROR(Decode());
  last_token_ = Draw();
  DecodedStep step{.completion_tokens = ++drawn_};
  if (request_.top_logprobs) {
    step.logprobs.push_back(LogprobsOf(last_token_, logits_, *request_.top_logprobs));
  }
  const bool ended = std::ranges::count(config_.stop_tokens, last_token_) > 0;
  if (!ended) step.text = detokenizer_.Push(last_token_);
  if (drawn_ == max_tokens_) step.finish_reason = "length";
  if (ended || (constraint_ && constraint_->complete())) step.finish_reason = "stop";
  if (!step.finish_reason.empty()) step.text += detokenizer_.Flush();
  return step;
}

TokenId BuiltInDecoding::Draw() {
  if (!constraint_) return sampler_.Next(logits_);
  const Tokenizer& tokenizer = *runtime_.tokenizer;
  const TokenId token = sampler_.Next(
      logits_, [&](TokenId next) { return constraint_->Allows(tokenizer.TokenBytes(next)); });
  constraint_->Push(tokenizer.TokenBytes(token));
  return token;
}

absl::Status BuiltInDecoding::Decode() {
  const int rows = prompt_rows_ + drawn_;
  RETURN_IF_ERROR(rows_.lease->Reach(rows, interrupt_));
  Sequence sequence{.slots = rows_.lease->slots().first(rows),
                    .computed = {{rows - 1, first_position_ + drawn_ - 1, last_token_}},
                    .decodes = true,
                    .logits = std::move(logits_)};
  RETURN_IF_ERROR(
      runtime_.batcher
          ->Run({.pool = &pool_.kv(), .sequences = {&sequence}, .interrupt = interrupt_})
          .status());
  logits_ = std::move(sequence.logits);
  return absl::OkStatus();
}

}  // namespace memshift
