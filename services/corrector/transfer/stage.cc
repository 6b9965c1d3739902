// HandOver::Stage.
#include "services/corrector/sessions/session_messages.h"
#include "services/corrector/transfer/hand_over.h"

namespace memshift {
namespace {

// An answer's ticket holds its missed notes, and no rows that would count against a share.
constexpr int kMostTickets = 256;

// One call.
class Stager {
 public:
  Stager(CorrectorState& state, const Caller& caller, const v1::StageRequest& request)
      : state_(state), caller_(caller), request_(request) {
    salts_.exact = state.ExactSalt(caller, request.prompt(), request.session());
    if (salts_.exact.empty() || request.reuse().mode() == v1::MODE_FULL) return;
    salts_.user = state.salts.ForUser(caller.tenant, request.prompt().user());
  }

  absl::StatusOr<v1::StageResponse> Run(Corrector& corrector) {
    v1::PrefillRequest prefill;
    *prefill.mutable_prompt() = request_.prompt();
    *prefill.mutable_reuse() = request_.reuse();
    if (request_.has_session()) *prefill.mutable_session() = request_.session();
    RETURN_IF_ERROR(corrector.Prefill(
        caller_, prefill,
        {.deliver = std::bind_front(&Stager::Deliver, this),
         .check_size = std::bind_front(&Stager::CheckRoom, this),
         .keeps_stale = true,
         .declines = std::bind_front(&Stager::Declines, this),
         .defers_encoding =
             request_.reports_answer() && state_.staging.Count(caller_.tenant) < kMostTickets}));
    return std::move(response_);
  }

 private:
  absl::Status CheckRoom(int tokens) {
    const int budget = request_.session().kv_budget();
    return state_.staging.CheckRoom(caller_.tenant, budget > 0 ? std::min(tokens, budget) : tokens);
  }

  // The engine's cache serves no request in the mode `full`.
  std::string OwnSalt() const { return salts_.user.empty() ? "" : salts_.exact; }

  bool Declines(const PlannedPrompt& planned, const Outlook& outlook) {
    const PrefillOptions& reuse = planned.options.reuse;
    return request_.has_engine() && reuse.method == nullptr && !reuse.ratio &&
           engine_.IsFaster(request_.engine(), {OwnSalt(), salts_.user},
                            planned.built.prompt.tokens, outlook);
  }

  absl::Status Deliver(ComputedPrompt& computed) {
    RETURN_IF_ERROR(caller_.interrupt());  // Nobody would release it.
    const std::vector<TokenId>& all = computed.planned.built.prompt.tokens;
    *response_.mutable_report() = computed.planned.report;
    *response_.mutable_plan() = std::move(computed.planned.plan);
    response_.mutable_plan()->set_exact_salt(salts_.exact);
    if (computed.is_declined) {
      engine_.NotePrompt(caller_.tenant, salts_.user, all);
    } else {
      RETURN_IF_ERROR(PutRows(computed));
    }
    const std::string salt = computed.is_declined ? OwnSalt() : response_.kv().shared_salt();
    if (request_.engine().keeps_prefixes()) {
      if (const auto held = engine_.Held(salt, all)) response_.set_held_tokens(*held);
      engine_.NotePrompt(caller_.tenant, salt, all);
    }
    if (!computed.encode_missed) return absl::OkStatus();
    // The audit is all tenants'.
    const auto on_release = [&engine = engine_, salt,
                             pause = caller_.is_service ? computed.audit_pause : nullptr,
                             encode = std::move(computed.encode_missed)](int answer_tokens) {
      engine.NoteAnswer(salt, answer_tokens);
      encode();
    };
    ASSIGN_OR_RETURN(*response_.mutable_answer(), Put({.on_release = on_release}));
    return absl::OkStatus();
  }

  absl::Status PutRows(ComputedPrompt& computed) {
    TurnResult& turn = computed.turn;
    const Prompt& prompt = computed.planned.built.prompt;
    DenseRows dense{.rows = std::move(turn.prefill.rows)};
    for (const int32_t token : turn.live) dense.tokens.push_back(prompt.tokens[token]);
    if (request_.has_session()) {
      dense.shift = DenseShift(turn);
    } else {
      dense.tokens = prompt.tokens;
    }
    const bool is_pruned = dense.tokens.size() < prompt.tokens.size();
    if (!is_pruned && dense.shift == 0) {
      dense.shared_salt =
          EngineSalts::For(salts_.exact, prompt, computed.planned.options.reuse, turn.prefill);
    }
    response_.mutable_token_ids()->Add(dense.tokens.begin(), dense.tokens.end());
    if (is_pruned)
      response_.mutable_logits()->Add(turn.prefill.logits.begin(), turn.prefill.logits.end());
    response_.mutable_report()->set_kv_bytes(dense.tokens.size() *
                                             state_.runtime.config.kv().token_bytes());
    ASSIGN_OR_RETURN(*response_.mutable_kv(), Put(std::move(dense)));
    return absl::OkStatus();
  }

  absl::StatusOr<v1::StagedKv> Put(DenseRows rows) {
    return state_.staging.Put(caller_.tenant, request_.prompt().user(), std::move(rows));
  }

  CorrectorState& state_;
  PassThrough& engine_ = state_.pass_through;
  const Caller& caller_;
  const v1::StageRequest& request_;
  PassThrough::Salts salts_;
  v1::StageResponse response_;
};

}  // namespace

absl::StatusOr<v1::StageResponse> HandOver::Stage(const Caller& caller,
                                                  const v1::StageRequest& request) {
  if (runtime_.config.is_hybrid())
    return Unimplemented("the KV of a model with recurrent layers cannot be staged");
  return Stager(state_, caller, request).Run(corrector_);
}

}  // namespace memshift
