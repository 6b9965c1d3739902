#include "services/corrector/transfer/in_process.h"

#include "services/common/defaults.h"

namespace memshift {
namespace {

Caller AsService(Caller caller) {
  if (caller.tenant.empty()) caller.tenant = kDefaultTenant;
  caller.is_service = true;
  return caller;
}

}  // namespace

absl::StatusOr<DeliveredKv> InProcessCorrector::Prefill(const Caller& caller,
                                                        v1::PrefillRequest request,
                                                        int spare_rows) {
  DeliveredKv delivered{.transfer = "same_pool"};
  const auto take = [&](ComputedPrompt& computed) {
    TurnResult& turn = computed.turn;
    delivered.report = computed.planned.report;
    delivered.kv = PromptKv::Of(computed.planned.built.prompt.tokens, std::move(turn.prefill));
    delivered.kv.live = std::move(turn.live);
    delivered.kv.positions = std::move(turn.positions);
    delivered.kv.paged = std::move(turn.paged);
    // It also keeps the audit out of the pool until the answer has ended.
    delivered.keep_answer =
        [this, kept = std::make_shared<ComputedPrompt>(std::move(computed))](AnswerKv answer) {
          corrector_.KeepAnswer(kept->planned, kept->turn.version, std::move(answer));
        };
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(corrector_.Prefill(caller, request, {.deliver = take, .spare_rows = spare_rows}));
  return delivered;
}

absl::StatusOr<v1::PlanResponse> InProcessCorrector::Plan(const Caller& caller,
                                                          const v1::PlanRequest& request) {
  return corrector_.Plan(AsService(caller), request);
}

absl::StatusOr<v1::StageResponse> InProcessCorrector::Stage(const Caller& caller,
                                                            const v1::StageRequest& request) {
  return hand_over_.Stage(AsService(caller), request);
}

absl::StatusOr<v1::PrefillTrailer> InProcessCorrector::Stream(const v1::PrefillRequest& request,
                                                              const PrefillReader& reader) {
  v1::PrefillTrailer trailer;
  const auto write = [&](const v1::PrefillResponse& message) {
    if (message.has_header()) return reader.on_header(message.header());
    if (message.has_block())
      return reader.on_block(message.block(), std::as_bytes(std::span(message.block().data())));
    trailer = message.trailer();
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(hand_over_.Prefill(AsService({.interrupt = reader.interrupt}), request, {write}));
  return trailer;
}

absl::StatusOr<bool> InProcessCorrector::Release(const v1::StagedKv& kv, int answer_tokens) {
  return corrector_.state().staging.Release(AsService({}), kv, answer_tokens);
}

}  // namespace memshift
