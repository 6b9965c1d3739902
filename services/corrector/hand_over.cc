#include "services/corrector/hand_over.h"

#include "services/corrector/messages.h"
#include "services/corrector/session_messages.h"

namespace memshift {

absl::Status HandOver::Prefill(const Caller& caller, const v1::PrefillRequest& request,
                               const StreamWriter& write) {
  ASSIGN_OR_RETURN(const HeadRange heads, ParseSplit(request.split(), runtime_.config.kv()));
  BlockSender::Route route;
  if (request.has_shared_ring()) route.ring = rings_.Find(request.shared_ring());
  // The host moves the keys of the dense form. A device ring later holds other tenants' KV.
  const bool may_shift = request.has_staged() || (request.dense() && request.has_session());
  if (route.ring != nullptr && request.takes_cuda_ipc() && caller.is_service && !may_shift) {
    route.device_ring = device_rings_.Take();
  }
  BlockSender sender(corrector_.pool(), heads, std::move(route), write, caller);
  v1::PrefillResponse closing;
  ASSIGN_OR_RETURN(*closing.mutable_trailer(),
                   request.has_staged()    ? SendStaged(caller, request.staged(), sender)
                   : request.has_session() ? SendTurn(caller, request, sender)
                                           : SendPrompt(caller, request, sender));
  RETURN_IF_ERROR(sender.Finish());
  closing.mutable_trailer()->mutable_report()->set_kv_bytes(sender.bytes_sent());
  return write(closing);
}

absl::StatusOr<v1::PrefillTrailer> HandOver::SendPrompt(const Caller& caller,
                                                        const v1::PrefillRequest& request,
                                                        BlockSender& sender) {
  const PromptListener listener{
      .on_admitted = [&](const v1::PlanResponse& plan) { return sender.SendHeader(plan); },
      .on_layer = [&](int layer,
                      const Rows& rows) { return sender.SendLayer(layer, rows.slots()); }};
  ASSIGN_OR_RETURN(ComputedPrompt computed, corrector_.Compute(caller, request, listener));
  return std::move(computed.trailer);
}

absl::StatusOr<v1::PrefillTrailer> HandOver::SendTurn(const Caller& caller,
                                                      const v1::PrefillRequest& request,
                                                      BlockSender& sender) {
  ASSIGN_OR_RETURN(ComputedPrompt computed, corrector_.Compute(caller, request));
  const int shift = request.dense() ? DenseShift(computed.turn) : 0;
  v1::SessionRows rows;
  const std::vector<int32_t> slots =
      DescribeRows(computed.turn, request.dense() ? "" : request.session().held_version(), rows);
  for (int32_t& position : *rows.mutable_positions()) position += shift;
  RETURN_IF_ERROR(sender.SendHeader(computed.plan, &rows));
  RETURN_IF_ERROR(sender.SendAll(slots, runtime_.config.rope, shift));
  return std::move(computed.trailer);
}

absl::StatusOr<v1::PrefillTrailer> HandOver::SendStaged(const Caller& caller,
                                                        const v1::StagedKv& name,
                                                        BlockSender& sender) {
  ASSIGN_OR_RETURN(const auto staged, staging_.Find(caller, name));
  RETURN_IF_ERROR(sender.SendHeader(DescribePlan(runtime_, {staged->tokens})));
  RETURN_IF_ERROR(sender.SendAll(staged->rows.slots(), runtime_.config.rope, staged->shift));
  return v1::PrefillTrailer();
}

absl::StatusOr<v1::StageResponse> HandOver::Stage(const Caller& caller,
                                                  const v1::StageRequest& request) {
  RETURN_IF_ERROR(staging_.CheckRoom(caller.tenant));
  v1::PrefillRequest prefill;
  *prefill.mutable_prompt() = request.prompt();
  *prefill.mutable_reuse() = request.reuse();
  if (request.has_session()) *prefill.mutable_session() = request.session();
  ASSIGN_OR_RETURN(ComputedPrompt computed, corrector_.Compute(caller, prefill));

  const auto& all = computed.plan.token_ids();
  DenseRows dense{.rows = std::move(computed.turn.prefill.rows)};
  if (request.has_session()) {
    for (const int32_t token : computed.turn.live) dense.tokens.push_back(all[token]);
    dense.shift = DenseShift(computed.turn);
  } else {
    dense.tokens.assign(all.begin(), all.end());
  }
  v1::StageResponse response;
  response.mutable_token_ids()->Add(dense.tokens.begin(), dense.tokens.end());
  if (dense.tokens.size() < all.size()) *response.mutable_logits() = computed.trailer.logits();
  *response.mutable_report() = computed.trailer.report();
  response.mutable_report()->set_kv_bytes(dense.tokens.size() * runtime_.config.kv().token_bytes());
  *response.mutable_plan() = std::move(computed.plan);
  RETURN_IF_ERROR(caller.interrupt());  // Nobody would release it.
  ASSIGN_OR_RETURN(*response.mutable_kv(),
                   staging_.Put(caller.tenant, request.prompt().user(), std::move(dense)));
  return response;
}

absl::StatusOr<v1::ConfirmLoadResponse> HandOver::ConfirmLoad(
    const Caller& caller, const v1::ConfirmLoadRequest& request) {
  const v1::HeadSplit& split = request.split();
  RETURN_IF_ERROR(ParseSplit(split, runtime_.config.kv()).status());
  RETURN_IF_ERROR(staging_.Confirm(caller, request.kv(), split.rank(), std::max(split.ranks(), 1)));
  return v1::ConfirmLoadResponse();
}

absl::StatusOr<v1::ReleaseResponse> HandOver::Release(const Caller& caller,
                                                      const v1::ReleaseRequest& request) {
  ASSIGN_OR_RETURN(const bool loaded, staging_.Release(caller, request.kv()));
  v1::ReleaseResponse response;
  response.set_loaded(loaded);
  return response;
}

}  // namespace memshift
