#include "services/corrector/transfer/hand_over.h"

#include "absl/time/clock.h"
#include "services/corrector/messages.h"
#include "services/corrector/sessions/session_messages.h"

namespace memshift {

absl::Status HandOver::Prefill(const Caller& caller, const v1::PrefillRequest& request,
                               const StreamWriter& stream) {
  ASSIGN_OR_RETURN(const HeadRange heads, ParseSplit(request.split(), runtime_.config.kv()));
  BlockSender::Route route;
  if (request.has_shared_ring()) route.ring = rings_.Find(request.shared_ring());
  if (!request.internal_key_order()) route.key_order = runtime_.config.key_order;
  const auto running = state_.running.Enter(caller.tenant, request.prompt().user(), caller.cancel);
  std::shared_ptr<const DenseRows> staged;
  if (request.has_staged()) {
    ASSIGN_OR_RETURN(staged, staging_.Find(caller, request.staged()));
  }
  // The host moves and reorders keys. A device ring later holds other tenants' KV.
  const bool may_shift = !route.key_order.empty() ||
                         (staged ? staged->shift != 0 : request.dense() && request.has_session());
  if (route.ring != nullptr && request.takes_cuda_ipc() && caller.is_service && !may_shift) {
    route.device_ring = device_rings_.Take(RankBeside(request.split()).value_or(0));
  }
  BlockSender sender(state_.memory->pool(), heads, std::move(route), stream, caller);
  const auto close = [&](v1::PrefillTrailer trailer) {
    RETURN_IF_ERROR(sender.Finish());
    trailer.mutable_report()->set_kv_bytes(sender.bytes_sent());
    v1::PrefillResponse closing;
    *closing.mutable_trailer() = std::move(trailer);
    return stream.write(closing);
  };
  if (staged != nullptr) {
    if (request.held_tokens() < 0 || request.held_tokens() >= staged->rows.size())
      return InvalidArgument("held_tokens must leave at least one of the staged rows");
    sender.SkipPassedRows(runtime_.config, staged->rows.size(), request.held_tokens());
    RETURN_IF_ERROR(sender.SendHeader(DescribePlan(runtime_, {staged->tokens})));
    RETURN_IF_ERROR(sender.SendAll(staged->rows.slots(), runtime_.config, staged->shift));
    return close({});
  }
  const bool is_hybrid = runtime_.config.is_hybrid();
  const bool is_turn = request.has_session() && !is_hybrid;
  Delivery delivery{.deliver = [&](const ComputedPrompt& computed) {
    const PrefillResult& result = computed.turn.prefill;
    if (is_turn) RETURN_IF_ERROR(SendTurn(request, computed, sender));
    if (is_hybrid) RETURN_IF_ERROR(sender.SendWithState(result.rows.slots(), result.state.slots()));
    return close(MakeTrailer(result, computed.planned.report));
  }};
  if (!is_turn) {
    delivery.on_admitted = [&](const PlannedPrompt& planned) {
      // A guard may compute any earlier passage again.
      if (!request.guards_answer() || !planned.options.reuse.choice)
        sender.SkipPassedRows(runtime_.config, planned.plan.token_ids_size());
      return sender.SendHeader(planned.plan);
    };
    delivery.on_layer = [&](int layer, const Rows& rows) {
      return sender.SendLayer(layer, rows.slots());
    };
  }
  return corrector_.Prefill(caller, request, delivery);
}

absl::Status HandOver::SendTurn(const v1::PrefillRequest& request, const ComputedPrompt& computed,
                                BlockSender& sender) const {
  const int shift = request.dense() ? DenseShift(computed.turn) : 0;
  v1::SessionRows rows;
  const std::vector<int32_t> slots =
      DescribeRows(computed.turn, request.dense() ? "" : request.session().held_version(), rows);
  const auto pages = DescribePages(computed.turn.paged, request.session(), rows);
  for (int32_t& position : *rows.mutable_positions()) position += shift;
  // Rows that a worker holds for later turns must be whole, since an edit goes back to them.
  if (request.dense()) sender.SkipPassedRows(runtime_.config, slots.size());
  RETURN_IF_ERROR(sender.SendHeader(computed.planned.plan, &rows));
  RETURN_IF_ERROR(sender.SendAll(slots, runtime_.config, shift));
  for (const PageRows* page : pages) RETURN_IF_ERROR(sender.SendPage(*page));
  return absl::OkStatus();
}

std::optional<int> HandOver::RankBeside(const v1::HeadSplit& split) const {
  if (std::max(split.ranks(), 1) != runtime_.backend->ranks()) return std::nullopt;
  return split.rank();
}

absl::StatusOr<v1::LendWeightsResponse> HandOver::DescribeWeights(
    const v1::LendWeightsRequest& request) const {
  RETURN_IF_ERROR(ParseSplit(request.split(), runtime_.config.kv()).status());
  v1::LendWeightsResponse response;
  const std::optional<int> rank = RankBeside(request.split());
  if (!rank) return response;
  for (const SharedMatrix& shared : runtime_.model->shard(*rank).shared) {
    v1::LentMatrix& lent = *response.add_matrices();
    lent.set_cuda_ipc_handle(shared.handle);
    lent.set_rows(shared.outputs);
    lent.set_columns(shared.inputs);
  }
  return response;
}

absl::Status HandOver::TakeAnswer(const Caller& caller,
                                  const std::function<bool(v1::KeepAnswerRequest&)>& next) {
  v1::KeepAnswerRequest message;
  next(message);
  const v1::AnswerHeader header = message.header();
  AnswerKv answer{.tokens = {header.token_ids().begin(), header.token_ids().end()},
                  .is_exact = header.is_exact()};
  const auto is_token = [&](TokenId token) {
    return token >= 0 && token < runtime_.config.vocabulary;
  };
  const int count = header.rows();
  if (count < 1 || count > header.token_ids_size() ||
      !std::ranges::all_of(answer.tokens, is_token) ||
      (header.prefill().plan_hash().empty() && header.session_version().empty())) {
    return InvalidArgument("the stream must start with an answer's header");
  }
  const auto running =
      state_.running.Enter(caller.tenant, header.prefill().prompt().user(), caller.cancel);
  ASSIGN_OR_RETURN(const PlannedPrompt planned, corrector_.Replan(caller, header.prefill()));
  // The worker's client waits for this call.
  const Interrupt impatient = [end = absl::Now() + absl::Milliseconds(100)] {
    return absl::Now() < end ? absl::OkStatus() : ResourceExhausted("the pool is busy");
  };
  ASSIGN_OR_RETURN(answer.rows, runtime_.scheduler->Admit(state_.memory->evictor(), caller.tenant,
                                                          count, impatient));
  KvPool& pool = state_.memory->pool();
  for (int layer = 0; layer < pool.shape().layers; ++layer) {
    for (int first = 0; first < count; first += message.block().tokens()) {
      if (!next(message)) return DataLoss("the stream ended at layer {}", layer);
      const v1::KvBlock& sent = message.block();
      const KvBlock block{
          layer,
          answer.rows.slots().subspan(first, std::clamp(sent.tokens(), 1, count - first)),
          {0, pool.shape().heads}};
      if (sent.layer() != layer || sent.first_token() != first ||
          sent.tokens() != block.slots.size() || sent.data().size() != pool.BlockBytes(block)) {
        return DataLoss("the stream skips or repeats tokens at layer {}", layer);
      }
      RETURN_IF_ERROR(pool.Write(block, reinterpret_cast<const std::byte*>(sent.data().data())));
    }
  }
  corrector_.KeepAnswer(planned, header.session_version(), std::move(answer));
  return absl::OkStatus();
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
  ASSIGN_OR_RETURN(const bool loaded,
                   staging_.Release(caller, request.kv(), request.answer_tokens()));
  v1::ReleaseResponse response;
  response.set_loaded(loaded);
  return response;
}

}  // namespace memshift
