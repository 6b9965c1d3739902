#include "services/corrector/corrector.h"

#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "core/model/sampler.h"
#include "core/reuse/answer_guard.h"
#include "core/reuse/fill.h"
#include "core/reuse/prompt_prefixes.h"
#include "proto/limits.h"
#include "services/common/durations.h"
#include "services/common/tracing.h"
#include "services/common/word_print.h"
#include "services/corrector/messages.h"
#include "services/corrector/prompt/tags.h"
#include "services/corrector/sessions/session_messages.h"

namespace memshift {
namespace {

SessionName SessionOf(const PlannedPrompt& planned) {
  return {planned.options.reuse.tenant, planned.options.reuse.user, planned.session};
}

Outlook OutlookOf(const PlannedPrompt& planned, const AdmittedPrompt& admitted,
                  const Chunks& chunks) {
  const PrefillOptions& reuse = planned.options.reuse;
  const Prompt& prompt = planned.built.prompt;
  const std::vector<bool> needed = NeededTokens(reuse, prompt.tokens.size());
  int stale = 0;
  for (size_t i = 0; i < chunks.size(); ++i) {
    const PromptMemory& memory = prompt.memories[admitted.wanted()[i]];
    const auto first = needed.begin() + memory.first;
    if (chunks[i] != nullptr) stale += std::count(first, first + memory.tokens, false);
  }
  const PrefillReport cached = admitted.cached();
  return {.tokens = static_cast<int>(prompt.tokens.size()),
          .cached = cached.exact_tokens + cached.session_tokens,
          .spared = static_cast<int>(stale * (1 - reuse.ChosenRatio())),
          .is_exact = stale + cached.session_tokens == 0};
}

}  // namespace

struct Corrector::Admission {
  std::unique_ptr<SessionTable::Hold> session;  // or null
  std::unique_ptr<AdmittedPrompt> prompt;
  absl::Duration waited;  // for the session's earlier turn
};

absl::Status Corrector::Prefill(const Caller& caller, const v1::PrefillRequest& request,
                                const Delivery& delivery) {
  ASSIGN_OR_RETURN(const auto seat, capacity_.Take(caller.tenant));
  const auto running = state_->running.Enter(caller.tenant, request.prompt().user(), caller.cancel);
  Span span("corrector", "Prefill");
  absl::Status status = RunStages(caller, request, delivery);
  span.SetStatus(status);
  state_->metrics.CountPrefill(status);
  return status;
}

// A request, from top to bottom.
absl::Status Corrector::RunStages(const Caller& caller, const v1::PrefillRequest& request,
                                  const Delivery& delivery) {
  ComputedPrompt computed{.audit_pause = state_->audit.Pause()};
  PlannedPrompt& planned = computed.planned;

  ASSIGN_OR_RETURN(planned, Parse(caller, request));
  planned.options.reuse.spare_rows = delivery.spare_rows;

  RETURN_IF_ERROR(Plan(caller, request, /*learns=*/true, planned));
  if (delivery.check_size) RETURN_IF_ERROR(delivery.check_size(planned.built.prompt.tokens.size()));

  ASSIGN_OR_RETURN(Admission admission, Admit(caller, computed));
  if (delivery.on_admitted) RETURN_IF_ERROR(delivery.on_admitted(planned));

  std::vector<Note> missed = std::move(planned.to_encode);
  const Chunks chunks = Fetch(caller, admission.prompt->wanted(), planned, missed);

  computed.is_declined = delivery.declines && planned.session.empty() &&
                         delivery.declines(planned, OutlookOf(planned, *admission.prompt, chunks));
  absl::Status computing;
  if (computed.is_declined) {
    ReportDeclined(planned);
  } else {
    computing = Compute(caller, request.guards_answer(), std::move(admission), chunks,
                        delivery.on_layer, computed);
  }
  // Only now, so that building them does not compete with this request.
  computed.encode_missed = [&queue = state_->encode_queue, missed = std::move(missed),
                            read_at = planned.options.reuse.notes_read_at] {
    for (const Note& note : missed) queue.AddMissed(note, read_at);
  };
  if (!delivery.defers_encoding || !computing.ok()) std::exchange(computed.encode_missed, {})();
  RETURN_IF_ERROR(computing);

  if (!request.guards_answer() && !delivery.keeps_stale) computed.turn.prefill.stale.clear();
  return delivery.deliver(computed);
}

// Checks the request's options.
absl::StatusOr<PlannedPrompt> Corrector::Parse(const Caller& caller,
                                               const v1::PrefillRequest& request) const {
  PlannedPrompt planned{.session = request.session().id()};
  PrefillOptions& reuse = planned.options.reuse;
  ASSIGN_OR_RETURN(reuse, ParseReuseOptions(request.reuse()));
  reuse.default_ratio = options_.default_recompute;
  reuse.tenant = caller.tenant;
  reuse.user = request.prompt().user();
  reuse.notes_read_at = memory_.version();
  if (request.has_session()) {
    ASSIGN_OR_RETURN(planned.options, ParseSessionOptions(request.session(), reuse));
    planned.options.reads_pages = request.reads_pages() && !request.dense();
    planned.options.cursor = state_->calls.cursor();
  }
  if (!is_hybrid_) return planned;
  if (reuse.mode == Mode::kRepair || request.has_session()) {
    planned.report.mutable_fallback()->set_reason("recurrent_layers");
    planned.report.mutable_fallback()->set_detail(
        "a model with recurrent layers reuses only exact prefixes, and drops no rows");
  }
  if (reuse.mode == Mode::kRepair) reuse.mode = Mode::kExact;
  reuse.state_before_last = request.dense();
  planned.session.clear();
  return planned;
}

// Reads the notes, makes the tokens, and decides how much may be reused.
absl::Status Corrector::Plan(const Caller& caller, const v1::PrefillRequest& request, bool learns,
                             PlannedPrompt& planned) {
  const Span span("corrector", "plan");
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(planned.built, Build(caller, request.prompt(), request.session()));
  Mode& mode = planned.options.reuse.mode;
  if (mode != Mode::kFull && !state_->watcher.HasLease()) {
    mode = Mode::kFull;
    SetFallback(Unavailable("no cached KV is served while the store is out of reach"),
                planned.report);
  }
  if (const absl::Status& fault = planned.built.detection; !fault.ok()) {
    SetFallback(Unavailable("pasted notes were not looked for: {}", Message(fault)),
                planned.report);
  }
  // A session aligns its turns by their memories, which must not come and go.
  if (mode == Mode::kRepair && planned.session.empty() && Detects(request.prompt()))
    MarkRecurring(request.prompt().chat(), learns, planned);
  planned.plan = DescribePlan(runtime_, planned.built.prompt);
  if (!request.plan_hash().empty() && request.plan_hash() != planned.plan.plan_hash()) {
    return Aborted("the prompt has changed since it was planned");
  }
  if (mode == Mode::kRepair && !planned.built.prompt.memories.empty()) {
    RETURN_IF_ERROR(ChooseGuard(request.guards_answer(), planned));
  }
  *planned.report.mutable_plan_time() = ToProto(absl::Now() - start);
  return absl::OkStatus();
}

// Waits for the session and for pool rows, and takes what the prefix caches have.
absl::StatusOr<Corrector::Admission> Corrector::Admit(const Caller& caller,
                                                      ComputedPrompt& computed) {
  const Span span("corrector", "admit");
  const PlannedPrompt& planned = computed.planned;
  const PrefillOptions& reuse = planned.options.reuse;
  Admission admission;
  if (planned.session.empty()) {
    ASSIGN_OR_RETURN(admission.prompt, AdmitPrompt(*runtime_.scheduler, memory_,
                                                   planned.built.prompt, reuse, caller.interrupt));
    return admission;
  }
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(
      admission.session,
      state_->sessions.table().Open(SessionOf(planned), reuse.notes_read_at, caller.interrupt));
  admission.waited = absl::Now() - start;
  ASSIGN_OR_RETURN(admission.prompt,
                   AdmitTurn(state_->sessions.context(), *admission.session, planned.built,
                             planned.options, caller.interrupt, computed.turn));
  return admission;
}

// Gets the chunks of the wanted memories. One that cannot be had is null.
Chunks Corrector::Fetch(const Caller& caller, const std::vector<int>& wanted,
                        PlannedPrompt& planned, std::vector<Note>& missed) {
  const Span span("corrector", "fetch");
  const absl::Time start = absl::Now();
  std::vector<const Note*> notes(wanted.size());
  for (size_t i = 0; i < wanted.size(); ++i) notes[i] = &planned.built.notes[wanted[i]];
  const PrefillOptions& reuse = planned.options.reuse;
  const auto pays = [&](int tokens) {
    return !reuse.WantsGuard() ||
           state_->planner.FetchPays(tokens, planned.plan.token_ids_size(), reuse.ChosenRatio());
  };
  // A store that hangs may use up half of the caller's time; computing in place needs the rest.
  const auto lookups =
      state_->chunks.Find(notes, reuse.notes_read_at, start + (caller.deadline - start) / 2, pays);
  Chunks chunks;
  for (size_t i = 0; i < notes.size(); ++i) {
    chunks.push_back(lookups[i].value_or(nullptr));
    if (lookups[i].ok()) continue;
    SetFallback(lookups[i].status(), planned.report);
    const PromptMemory& memory = planned.built.prompt.memories[wanted[i]];
    planned.misses.push_back({{memory.first, memory.tokens}, FaultName(lookups[i].status())});
    if (notes[i]->tokens.size() <= notes[i]->encoder->capacity()) missed.push_back(*notes[i]);
  }
  *planned.report.mutable_fetch_time() = ToProto(absl::Now() - start);
  return chunks;
}

void Corrector::ReportDeclined(PlannedPrompt& planned) const {
  v1::PrefillReport& report = planned.report;
  report.clear_guard();
  report.set_fresh_tokens(planned.plan.token_ids_size());
  report.set_live_tokens(planned.plan.token_ids_size());
  report.mutable_fallback()->set_reason("engine_is_faster");
  report.mutable_fallback()->set_detail("the engine is done with this prompt sooner by itself");
  state_->metrics.CountReport(report);
}

// Runs the model, lets the session go, and completes the report.
absl::Status Corrector::Compute(const Caller& caller, bool checked, Admission admission,
                                const Chunks& chunks, const OnLayer& on_layer,
                                ComputedPrompt& computed) {
  const Span span("corrector", "compute");
  PlannedPrompt& planned = computed.planned;
  PrefillResult& result = computed.turn.prefill;
  ASSIGN_OR_RETURN(result, std::exchange(admission.prompt, nullptr)->Compute(chunks, on_layer));
  if (admission.session != nullptr) {
    admission.session.reset();
    result.report.queue_time += admission.waited;
    state_->sessions.RecordTurn(SessionOf(planned));
    *planned.report.mutable_session() = DescribeReport(computed.turn.report);
    *planned.report.mutable_fetch_time() =
        ToProto(FromProto(planned.report.fetch_time()) + computed.turn.fetch_time);
  } else {
    state_->planner.LearnPrefill(result.report);
    state_->audit.Offer(planned.built, planned.options.reuse, result.report, checked);
    if (!checked && !on_layer) RETURN_IF_ERROR(CheckOpening(caller, computed));
    if (options_.keep_prompts) {
      planned.report.set_prompt_id(
          state_->prompts.Add(planned.built.prompt, planned.options.reuse, result, planned.misses));
    }
  }
  DescribeResult(result, planned.report);
  state_->metrics.CountReport(planned.report);
  return absl::OkStatus();
}

absl::StatusOr<BuiltPrompt> Corrector::Build(const Caller& caller, const v1::Prompt& prompt,
                                             const v1::SessionOptions& session) {
  return state_->calls.stores().Try(prompt.user(), [&](const Peer& peer) {
    const bool leased = state_->watcher.HasLease();
    TenantEncoders& encoders = state_->encoders;
    PromptBuilder builder(runtime_, leased ? encoders.Find(*peer.store, caller) : encoders.usual(),
                          *peer.store, caller, prompt.user());
    if (leased && Detects(prompt)) builder.DetectWith(state_->detector);
    return builder.Build(prompt, is_hybrid_ ? v1::SessionOptions() : session);
  });
}

bool Corrector::Detects(const v1::Prompt& prompt) const {
  return !is_hybrid_ && prompt.has_chat() &&
         (prompt.has_detect() ? prompt.detect() : options_.detect);
}

// Makes memories of the notes and messages that recur, past what the exact cache has.
void Corrector::MarkRecurring(const v1::Chat& chat, bool learns, PlannedPrompt& planned) {
  BuiltPrompt& built = planned.built;
  const PrefillOptions& reuse = planned.options.reuse;
  auto [known, computed, to_encode] =
      state_->recurring.Find(reuse.tenant, reuse.user, chat, built, learns);
  for (const TokenSpan& span : to_encode)
    planned.to_encode.push_back(RecurringText::NoteOf(reuse.tenant, reuse.user, built, span));
  std::ranges::move(computed, std::back_inserter(planned.misses));
  if (known.empty()) return;
  const PrefillOptions exact{.mode = Mode::kExact, .tenant = reuse.tenant, .user = reuse.user};
  const int cached = PromptPrefixes(memory_, built.prompt, exact).FindExact().exact_tokens;
  // The last token is never among the cached ones.
  std::erase_if(known, [&](const TokenSpan& span) { return span.end() <= cached + 1; });
  known.resize(std::min(known.size(), kMaxPromptMemories - built.notes.size()));
  int tokens = 0;
  for (const TokenSpan& span : known) tokens += span.tokens;
  if (!built.notes.empty() || reuse.WorthRepairing(*runtime_.model, tokens))
    return RecurringText::Mark(reuse.tenant, reuse.user, known, built);
  for (const TokenSpan& span : known) planned.misses.push_back({span, "below_break_even"});
}

// Sets the options' choice of passages, or their mode.
absl::Status Corrector::ChooseGuard(bool checked, PlannedPrompt& planned) const {
  PrefillOptions& options = planned.options.reuse;
  v1::GuardReport& report = *planned.report.mutable_guard();
  if (!options.WantsGuard()) {
    report.set_setting("unguarded");
    report.set_cause("requested");
    return absl::OkStatus();
  }
  const GuardSetting least = checked ? GuardSetting::kNormal : GuardSetting::kCautious;
  const GuardSetting setting =
      std::max(least, state_->owners.Find({options.tenant, options.user}, absl::Now()));
  report.set_setting(SettingName(setting));
  if (setting != GuardSetting::kNormal) {
    report.set_cause(setting == least ? "unchecked_answer" : "audit");
  }
  if (setting == GuardSetting::kExact) {
    options.mode = Mode::kExact;
    return absl::OkStatus();
  }
  const Caution caution = setting == GuardSetting::kNormal ? Caution::kNormal : Caution::kCautious;
  ASSIGN_OR_RETURN(options.choice, ChoosePassages(runtime_, planned.built.prompt, caution));
  DescribeChoice(*options.choice, report);
  return absl::OkStatus();
}

// For KV that has not left yet, and whose answer nothing will check: if the pass's own logits lean
// on a stale passage, the prompt is computed in full.
absl::Status Corrector::CheckOpening(const Caller& caller, ComputedPrompt& computed) {
  const Prompt& prompt = computed.planned.built.prompt;
  PrefillResult& result = computed.turn.prefill;
  const AnswerGuard guard(*runtime_.tokenizer, prompt.tokens, result.stale, 0);
  if (!guard.PointsAtStale(Likeliest(result.logits))) return absl::OkStatus();
  const PrefillReport first = std::exchange(result, {}).report;
  ASSIGN_OR_RETURN(result, memshift::Prefill(*runtime_.scheduler, memory_, prompt,
                                             {.mode = Mode::kFull, .tenant = caller.tenant},
                                             {.interrupt = caller.interrupt}));
  result.report.queue_time += first.queue_time;
  result.report.compute_time += first.compute_time;
  v1::GuardStep& step = *computed.planned.report.mutable_guard()->add_steps();
  step.set_reason(std::string(GuardStep::kStoredNote));
  step.set_tokens(prompt.tokens.size());
  return absl::OkStatus();
}

absl::StatusOr<PlannedPrompt> Corrector::Replan(const Caller& caller,
                                                const v1::PrefillRequest& request) {
  ASSIGN_OR_RETURN(PlannedPrompt planned, Parse(caller, request));
  // A session's version stands for its prompt.
  if (!request.has_session()) RETURN_IF_ERROR(Plan(caller, request, /*learns=*/false, planned));
  return planned;
}

void Corrector::KeepAnswer(const PlannedPrompt& planned, const std::string& version,
                           AnswerKv answer) {
  const PrefillOptions& reuse = planned.options.reuse;
  std::string text;
  for (const TokenId token : answer.tokens) text += runtime_.tokenizer->TokenBytes(token);
  answer.tag = MakeTag(reuse.tenant, OwnerNamed(reuse.user), "", PrintOfText(text));
  if (planned.session.empty()) {
    return PromptPrefixes(memory_, planned.built.prompt, reuse).KeepAnswer(std::move(answer));
  }
  // If another turn has the session, this answer is no longer its last.
  const auto hold = state_->sessions.table().Open(SessionOf(planned), reuse.notes_read_at,
                                                  [] { return Aborted("it is in use"); });
  if (hold.ok()) (*hold)->KeepAnswer(version, std::move(answer));
}

absl::StatusOr<v1::PlanResponse> Corrector::Plan(const Caller& caller,
                                                 const v1::PlanRequest& request) {
  const auto running = state_->running.Enter(caller.tenant, request.prompt().user(), caller.cancel);
  const std::string salt =
      request.wants_salt() ? state_->ExactSalt(caller, request.prompt(), request.session()) : "";
  ASSIGN_OR_RETURN(const BuiltPrompt built, Build(caller, request.prompt(), request.session()));
  v1::PlanResponse plan = DescribePlan(runtime_, built.prompt);
  plan.set_exact_salt(salt);
  return plan;
}

absl::StatusOr<v1::WarmResponse> Corrector::Warm(const Caller& caller,
                                                 const v1::WarmRequest& request) {
  ASSIGN_OR_RETURN(const auto seat, capacity_.Take(caller.tenant));
  const auto running = state_->running.Enter(caller.tenant, request.user(), caller.cancel);
  const KvMemory::Version read_at = memory_.version();
  ASSIGN_OR_RETURN(const auto notes, state_->ReadNotes(caller, request.user(), request.memories()));
  v1::WarmResponse response;
  if (is_hybrid_) return response;  // It has no use for chunks.
  std::vector<const Note*> missing;
  absl::flat_hash_set<std::string> seen;
  // One at a time, since together they may be far more than the hot cache holds.
  for (const Note& note : notes) {
    RETURN_IF_ERROR(caller.interrupt());
    if (!seen.insert(note.key).second) continue;
    const Note* const one[] = {&note};
    absl::Status found = state_->chunks.Find(one, read_at, caller.deadline).front().status();
    if (found.ok()) {
      response.set_found(response.found() + 1);
    } else if (absl::IsNotFound(found) || absl::IsDataLoss(found)) {
      missing.push_back(&note);
    } else {
      return found;
    }
  }
  RETURN_IF_ERROR(state_->chunks.Build(missing, read_at, caller.interrupt));
  response.set_encoded(missing.size());
  for (size_t i = 0; request.has_pin() && i < notes.size(); ++i) {
    if (memory_.chunks().SetPinned(notes[i].key, request.pin())) continue;
    return ResourceExhausted("only the first {} are pinned: pins may take half of --chunk-cache",
                             i);
  }
  return response;
}

absl::StatusOr<v1::GetActivityResponse> Corrector::GetActivity(
    const Caller& caller, const v1::GetActivityRequest& request) {
  v1::GetActivityResponse response;
  for (const auto& [result, count] : state_->audit.ResultsOf(caller.tenant))
    (*response.mutable_audits())[result] = count;
  // Without a lease, a deletion may not have reached it.
  const auto prompt = state_->prompts.Find(caller.tenant, request.prompt_id());
  if (prompt != nullptr && state_->watcher.HasLease()) *response.mutable_prompt() = *prompt;
  return response;
}

void Corrector::RefreshMetrics() {
  state_->RefreshMetrics();
  state_->metrics.running_prefills().Set(capacity_.taken());
}

}  // namespace memshift
