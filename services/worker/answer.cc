#include "services/worker/answer.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "services/common/durations.h"

namespace memshift {
namespace {

// The room that a session leaves for an answer with no limit of its own.
constexpr int kUsualAnswerTokens = 1024;

}  // namespace

Answer::Answer(const Runtime& runtime, DecodePool& pool, ChatRequest request, Interrupt interrupt)
    : runtime_(runtime),
      pool_(pool),
      request_(std::move(request)),
      interrupt_(std::move(interrupt)) {}

absl::Status Answer::Prefill(const CorrectorClient& corrector, DeviceImports* imports) {
  const absl::Time start = absl::Now();
  PrefillReader reader{
      .on_header = [this](const v1::PrefillHeader& header) { return Admit(header); },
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
  v1::PrefillRequest& request = request_.prefill;
  if (request.has_session()) {
    request.mutable_session()->set_answer_tokens(request_.max_tokens.value_or(kUsualAnswerTokens));
    if (const auto held = pool_.held().Find(SessionKeyOf(request))) {
      request.mutable_session()->set_held_version(held->version);
    }
  }
  auto streamed = corrector.Prefill(request, reader);
  if (absl::IsAborted(streamed.status()) && request.has_session()) {
    request.mutable_session()->clear_held_version();
    streamed = corrector.Prefill(request, reader);
  }
  ASSIGN_OR_RETURN(const v1::PrefillTrailer trailer, std::move(streamed));
  if (request.has_session()) pool_.held().Put(SessionKeyOf(request), std::move(rows_.turn));
  if (trailer.logits_size() != config_.vocabulary) return DataLoss("the stream lacks its logits");
  logits_.assign(trailer.logits().begin(), trailer.logits().end());

  v1::PrefillReport& report = report_.prefill = trailer.report();
  const absl::Duration stages = FromProto(report.plan_time()) + FromProto(report.queue_time()) +
                                FromProto(report.fetch_time()) + FromProto(report.compute_time());
  report_.transfer_time = std::max(absl::Now() - start - stages, absl::ZeroDuration());
  return absl::OkStatus();
}

absl::Status Answer::Admit(const v1::PrefillHeader& header) {
  const v1::KvLayout& layout = header.plan().layout();
  if (header.plan().model_fingerprint() != runtime_.model->fingerprint() ||
      KvShape{layout.layers(), header.heads(), layout.head_dim()} != config_.kv()) {
    return FailedPrecondition("the corrector runs another model than this worker's {}",
                              runtime_.name);
  }
  report_.transfer = header.has_device_memory()  ? "cuda_ipc"
                     : header.uses_shared_ring() ? "shared_memory"
                                                 : "inline";
  report_.prompt_tokens = header.plan().token_ids_size();
  prompt_rows_ = PromptRows::CountOf(header);
  if (prompt_rows_ == 0 || header.has_session() != request_.prefill.has_session()) {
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
  ASSIGN_OR_RETURN(rows_,
                   PromptRows::Admit(pool_, request_.prefill, header, max_tokens_ - 1, interrupt_));
  return absl::OkStatus();
}

absl::StatusOr<std::string> Answer::Next() {
  const absl::Time start = absl::Now();
  if (report_.completion_tokens > 0) RETURN_IF_ERROR(Decode());
  last_token_ = sampler_.Next(logits_);
  ++report_.completion_tokens;
  const bool ended = std::ranges::count(config_.stop_tokens, last_token_) > 0;
  std::string text = ended ? "" : stop_filter_.Push(detokenizer_.Push(last_token_));
  if (ended || stop_filter_.stopped() || report_.completion_tokens == max_tokens_) {
    text += stop_filter_.Push(detokenizer_.Flush());
    text += stop_filter_.Flush();
    report_.finish_reason = ended || stop_filter_.stopped() ? "stop" : "length";
    rows_.lease.reset();
  }
  report_.decode_time += absl::Now() - start;
  return text;
}

absl::Status Answer::Decode() {
  const int rows = prompt_rows_ + report_.completion_tokens;
  RETURN_IF_ERROR(rows_.lease->Reach(rows, interrupt_));
  Sequence sequence{
      .slots = rows_.lease->slots().first(rows),
      .computed = {{rows - 1, first_position_ + report_.completion_tokens - 1, last_token_}},
      .logits = std::move(logits_)};
  RETURN_IF_ERROR(
      runtime_.batcher
          ->Run({.pool = &pool_.kv(), .sequences = {&sequence}, .interrupt = interrupt_})
          .status());
  logits_ = std::move(sequence.logits);
  return absl::OkStatus();
}

}  // namespace memshift
