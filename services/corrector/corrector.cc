#include "services/corrector/corrector.h"

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_set.h"
#include "absl/time/clock.h"
#include "core/model/sampler.h"
#include "core/reuse/answer_guard.h"
#include "core/reuse/encoding_context.h"
#include "services/corrector/messages.h"
#include "services/corrector/session_messages.h"
#include "services/corrector/tags.h"

namespace memshift {
namespace {

// So that the first request after a start can use the caches.
constexpr absl::Duration kFirstLeaseWait = absl::Seconds(1);

}  // namespace

absl::StatusOr<std::unique_ptr<Corrector>> Corrector::Create(const Runtime& runtime,
                                                             const CorrectorOptions& options,
                                                             const Peers& stores,
                                                             CorrectorMetrics& metrics) {
  const int rows = runtime.PoolRows(options.kv_pool);
  ASSIGN_OR_RETURN(auto context, LoadEncodingContext(runtime, options.encoding_context, rows));
  ASSIGN_OR_RETURN(const Codec codec, FindCodec(options.codec));

  const auto cache_rows = [&](int64_t bytes) {
    return bytes == 0 ? rows / 2 : runtime.PoolRows(bytes);
  };
  const KvBudgets budgets{
      .pool_rows = rows,
      .exact_rows = cache_rows(options.exact_cache),
      .repaired_rows = cache_rows(options.repair_cache),
      .chunk_bytes = static_cast<size_t>(options.chunk_cache > 0 ? options.chunk_cache
                                                                 : runtime.DefaultKvBytes()),
      .host_chunk_bytes =
          static_cast<size_t>(runtime.backend->traits().has_own_memory ? options.host_cache : 0),
      .share_after = options.share_after};
  ASSIGN_OR_RETURN(auto memory, KvMemory::Create(*runtime.model, budgets));
  std::unique_ptr<RetentionHead> head;
  if (!options.retention_head.empty()) {
    ASSIGN_OR_RETURN(head, RetentionHead::Load(options.retention_head, *runtime.model));
  }
  std::unique_ptr<Corrector> corrector(new Corrector(runtime, options, stores, metrics,
                                                     std::move(memory), std::move(context), codec,
                                                     std::move(head)));
  if (corrector->encoders_.usual()->capacity() < 1) {
    return InvalidArgument(
        "the encoding context leaves no room for a note in the model's context and --kv-pool");
  }
  corrector->watcher_.HasLease(kFirstLeaseWait);
  return corrector;
}

Corrector::Corrector(const Runtime& runtime, const CorrectorOptions& options, const Peers& stores,
                     CorrectorMetrics& metrics, std::unique_ptr<KvMemory> memory,
                     std::vector<TokenId> encoding_context, Codec codec,
                     std::unique_ptr<RetentionHead> head)
    : runtime_(runtime),
      default_ratio_(options.default_recompute),
      detect_by_default_(options.detect),
      metrics_(metrics),
      memory_(std::move(memory)),
      encoders_(runtime, *memory_, std::move(encoding_context), codec),
      calls_(stores, options.store_timeout),
      chunks_(*runtime.model, codec, calls_),
      // Short passes, since a request may have to wait for one.
      supply_(*memory_, chunks_, metrics, runtime.backend->traits().batch_rows / 4),
      detector_(options.detect_cache),
      staging_(memory_->pool().rows().capacity()),
      sessions_(runtime, *memory_, calls_, chunks_, codec, std::move(head), options),
      encode_queue_(*memory_, supply_, std::bind_front(&Corrector::ReadPutNote, this)),
      audit_(runtime, *memory_, supply_, owners_, metrics, options.audit_rate),
      watcher_(stores, {.on_event = std::bind_front(&Corrector::OnEvent, this),
                        .on_reset = std::bind_front(&Corrector::OnReset, this),
                        .on_cursor = std::bind_front(&Corrector::OnCursor, this)}) {}

absl::StatusOr<v1::PlanResponse> Corrector::Plan(const Caller& caller,
                                                 const v1::PlanRequest& request) {
  ASSIGN_OR_RETURN(const BuiltPrompt built, Build(caller, request.prompt(), request.session()));
  return DescribePlan(runtime_, built.prompt);
}

absl::StatusOr<BuiltPrompt> Corrector::Build(const Caller& caller, const v1::Prompt& prompt,
                                             const v1::SessionOptions& session) {
  return calls_.stores().Try(prompt.user(), [&](const Peer& store) {
    PromptBuilder builder = Builder(store, caller, prompt.user(), watcher_.HasLease());
    if ((prompt.has_detect() ? prompt.detect() : detect_by_default_) && watcher_.HasLease()) {
      builder.DetectWith(detector_, caller.interrupt);
    }
    return builder.Build(prompt, session);
  });
}

absl::StatusOr<ComputedPrompt> Corrector::Compute(const Caller& caller,
                                                  const v1::PrefillRequest& request,
                                                  const PromptListener& listener) {
  const absl::Time start = absl::Now();
  audit_.BeginRequest();
  const absl::Cleanup end_request = [this] { audit_.EndRequest(); };
  ASSIGN_OR_RETURN(PrefillOptions options, ParseReuseOptions(request.reuse()));
  options.default_ratio = default_ratio_;
  options.tenant = caller.tenant;
  options.user = request.prompt().user();
  options.notes_read_at = memory_->version();
  ASSIGN_OR_RETURN(const BuiltPrompt built, Build(caller, request.prompt(), request.session()));

  ComputedPrompt computed{DescribePlan(runtime_, built.prompt)};
  if (!request.plan_hash().empty() && request.plan_hash() != computed.plan.plan_hash()) {
    return Aborted("the prompt has changed since it was planned");
  }
  v1::PrefillReport& report = *computed.trailer.mutable_report();
  if (options.mode != Mode::kFull && !watcher_.HasLease()) {
    options.mode = Mode::kFull;
    SetFallback(Unavailable("no cached KV is served while the store is out of reach"), report);
  }
  if (!built.detection.ok()) {
    SetFallback(Unavailable("pasted notes were not looked for: {}", Message(built.detection)),
                report);
  }
  const bool checked = request.guards_answer();
  if (options.mode == Mode::kRepair && !built.prompt.memories.empty()) {
    RETURN_IF_ERROR(Guard(built.prompt, checked, options, *report.mutable_guard()));
  }
  // Queued only at the end, so that building them does not compete with this request.
  std::vector<const Note*> missed;
  const absl::Cleanup build_later = [&] {
    for (const Note* note : missed) encode_queue_.AddMissed(*note, options.notes_read_at);
  };
  PrefillHooks hooks{.interrupt = caller.interrupt,
                     .fetch =
                         [&](const std::vector<int>& memories) {
                           std::vector<const Note*> notes;
                           notes.reserve(memories.size());
                           for (const int index : memories) notes.push_back(&built.notes[index]);
                           return FetchChunks(caller, notes, options.notes_read_at, missed, report);
                         },
                     .on_layer = listener.on_layer};
  if (listener.on_admitted) hooks.on_admitted = [&] { return listener.on_admitted(computed.plan); };
  const absl::Duration plan_time = absl::Now() - start;
  if (request.has_session()) {
    ASSIGN_OR_RETURN(computed.turn, ComputeTurn(request.session(), built, options, hooks));
    sessions_.RecordTurn({options.tenant, options.user, request.session().id()});
    *report.mutable_session() = DescribeReport(computed.turn.report);
  } else {
    ASSIGN_OR_RETURN(computed.turn.prefill,
                     Prefill(*runtime_.batcher, *memory_, built.prompt, options, hooks));
    audit_.Offer(built, options, computed.turn.prefill.report, checked);
    if (!checked && !listener.on_layer) {
      RETURN_IF_ERROR(CheckOpening(caller.tenant, built.prompt, hooks.interrupt,
                                   computed.turn.prefill, report));
    }
  }
  if (!checked) computed.turn.prefill.stale.clear();
  FillTrailer(computed.turn.prefill, plan_time, computed.trailer);
  metrics_.CountReport(report);
  return computed;
}

// Sets the options' choice of passages, or their mode.
absl::Status Corrector::Guard(const Prompt& prompt, bool checked, PrefillOptions& options,
                              v1::GuardReport& report) const {
  if (!options.WantsGuard()) {
    report.set_setting("unguarded");
    report.set_cause("requested");
    return absl::OkStatus();
  }
  const GuardSetting least = checked ? GuardSetting::kNormal : GuardSetting::kCautious;
  const GuardSetting setting =
      std::max(least, owners_.Find({options.tenant, options.user}, absl::Now()));
  report.set_setting(SettingName(setting));
  if (setting != GuardSetting::kNormal) {
    report.set_cause(setting == least ? "unchecked_answer" : "audit");
  }
  if (setting == GuardSetting::kExact) {
    options.mode = Mode::kExact;
    return absl::OkStatus();
  }
  const Caution caution = setting == GuardSetting::kNormal ? Caution::kNormal : Caution::kCautious;
  ASSIGN_OR_RETURN(options.choice, ChoosePassages(runtime_, prompt, caution));
  DescribeChoice(*options.choice, report);
  return absl::OkStatus();
}

// For KV that has not left yet, and whose answer nothing will check: if the pass's own logits lean
// on a stale passage, the prompt is computed in full.
absl::Status Corrector::CheckOpening(const std::string& tenant, const Prompt& prompt,
                                     const Interrupt& interrupt, PrefillResult& result,
                                     v1::PrefillReport& report) {
  const AnswerGuard guard(*runtime_.tokenizer, prompt.tokens, result.stale, 0);
  if (!guard.PointsAtStale(Likeliest(result.logits))) return absl::OkStatus();
  const PrefillReport first = std::exchange(result, {}).report;
  ASSIGN_OR_RETURN(
      result, Prefill(*runtime_.batcher, *memory_, prompt, {.mode = Mode::kFull, .tenant = tenant},
                      {.interrupt = interrupt}));
  result.report.queue_time += first.queue_time;
  result.report.fetch_time += first.fetch_time;
  result.report.compute_time += first.compute_time;
  v1::GuardStep& step = *report.mutable_guard()->add_steps();
  step.set_reason(std::string(GuardStep::kStoredNote));
  step.set_tokens(prompt.tokens.size());
  return absl::OkStatus();
}

absl::StatusOr<TurnResult> Corrector::ComputeTurn(const v1::SessionOptions& session,
                                                  const Transcript& transcript,
                                                  const PrefillOptions& reuse,
                                                  const PrefillHooks& hooks) {
  ASSIGN_OR_RETURN(const TurnOptions options, ParseSessionOptions(session, reuse));
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(const auto hold, sessions_.table().Open({reuse.tenant, reuse.user, session.id()},
                                                           reuse.notes_read_at, hooks.interrupt));
  const absl::Duration waited = absl::Now() - start;
  ASSIGN_OR_RETURN(TurnResult turn,
                   RunTurn(sessions_.context(), *hold, transcript, options, hooks));
  turn.prefill.report.queue_time += waited;
  return turn;
}

std::vector<std::shared_ptr<const Chunk>> Corrector::FetchChunks(
    const Caller& caller, const std::vector<const Note*>& notes, KvMemory::Version read_at,
    std::vector<const Note*>& missed, v1::PrefillReport& report) {
  // A store that hangs may use up half of the caller's time; computing in place needs the rest.
  const absl::Time now = absl::Now();
  const auto lookups = supply_.Find(notes, read_at, now + (caller.deadline - now) / 2);
  std::vector<std::shared_ptr<const Chunk>> chunks;
  for (size_t i = 0; i < notes.size(); ++i) {
    chunks.push_back(lookups[i].value_or(nullptr));
    if (lookups[i].ok()) continue;
    SetFallback(lookups[i].status(), report);
    if (notes[i]->tokens.size() <= notes[i]->encoder->capacity()) missed.push_back(notes[i]);
  }
  return chunks;
}

absl::StatusOr<v1::WarmResponse> Corrector::Warm(const Caller& caller,
                                                 const v1::WarmRequest& request) {
  const KvMemory::Version read_at = memory_->version();
  ASSIGN_OR_RETURN(const auto notes, BuildNotes(caller, request.user(), request.memories()));
  v1::WarmResponse response;
  std::vector<const Note*> missing;
  absl::flat_hash_set<std::string> seen;
  // One at a time, since together they may be far more than the hot cache holds.
  for (const Note& note : notes) {
    RETURN_IF_ERROR(caller.interrupt());
    if (!seen.insert(note.key).second) continue;
    const Note* const one[] = {&note};
    absl::Status found = supply_.Find(one, read_at, caller.deadline).front().status();
    if (found.ok()) {
      response.set_found(response.found() + 1);
    } else if (absl::IsNotFound(found) || absl::IsDataLoss(found)) {
      missing.push_back(&note);
    } else {
      return found;
    }
  }
  RETURN_IF_ERROR(supply_.Build(missing, read_at, caller.interrupt));
  response.set_encoded(missing.size());
  for (size_t i = 0; request.has_pin() && i < notes.size(); ++i) {
    if (memory_->chunks().SetPinned(notes[i].key, request.pin())) continue;
    return ResourceExhausted("only the first {} are pinned: pins may take half of --chunk-cache",
                             i);
  }
  return response;
}

void Corrector::RefreshMetrics() {
  // The look for hot notes counts too, or a new corrector would seem done before it has begun.
  const size_t unlisted = has_hot_notes_ ? 0 : 1;
  metrics_.SetGauges(*memory_, unlisted + encode_queue_.size(), watcher_.HasLease(),
                     calls_.stores().CountUp());
  metrics_.SetSessionGauges(sessions_.table().usage(), sessions_.context().pages.bytes());
}

PromptBuilder Corrector::Builder(const Peer& source, const Caller& caller, const std::string& user,
                                 bool leased) {
  const MemoryClient store = source.notes.ForTenant(caller.tenant).WithDeadline(caller.deadline);
  return {runtime_, leased ? encoders_.Find(caller.tenant, store) : encoders_.usual(), store,
          caller.tenant, user};
}

absl::StatusOr<std::vector<Note>> Corrector::BuildNotes(
    const Caller& caller, const std::string& user,
    const google::protobuf::RepeatedPtrField<v1::Part>& parts) {
  return calls_.stores().Try(user, [&](const Peer& store) {
    return Builder(store, caller, user, /*leased=*/true).BuildNotes(parts);
  });
}

absl::StatusOr<std::vector<Note>> Corrector::ReadPutNote(const v1::NoteEvent& event) {
  google::protobuf::RepeatedPtrField<v1::Part> parts;
  v1::MemoryReference& reference = *parts.Add()->mutable_memory();
  reference.set_id(event.id());
  reference.set_space(event.owner().space());
  return BuildNotes({event.tenant()}, event.owner().user(), parts);
}

StoreWatcher::Rest Corrector::OnEvent(const v1::NoteEvent& event) {
  if (event.kind() == v1::NoteEvent::KIND_SESSION_DROPPED) return sessions_.OnDropped(event);
  detector_.OnEvent(event);  // First, so that no request after the withdrawal finds the old text.
  if (event.kind() == v1::NoteEvent::KIND_ERASED) return Erase(event);
  if (event.kind() == v1::NoteEvent::KIND_CONTEXT_SET) {
    encoders_.Clear();
  } else if (event.kind() != v1::NoteEvent::KIND_CREATED) {
    Withdraw(event);
  }
  if (event.encode()) encode_queue_.AddPut(event);
  return nullptr;
}

// Work that is under way drops what it caches later, by the memory's version.
void Corrector::Withdraw(const v1::NoteEvent& event) {
  const TagTest withdrawn = TagsWithdrawnBy(event);
  memory_->Withdraw(withdrawn);
  sessions_.table().Withdraw(withdrawn);
  audit_.DropWithdrawn();
}

// The caches go at once, and again when all has ended that could add the owner's KV to them.
StoreWatcher::Rest Corrector::Erase(const v1::NoteEvent& erasure) {
  const auto drop = [this, erasure] {
    Withdraw(erasure);
    staging_.Erase(erasure);
    const std::string keys = ScopedName(erasure.tenant(), erasure.owner(), "");
    memory_->chunks().DropPrefix(keys);
    memory_->host_chunks().index().DropPrefix(keys);
  };
  std::function<void()> await_end = running_.Cancel(erasure);
  drop();
  return [this, erasure, drop, await_end = std::move(await_end)] {
    await_end();
    encode_queue_.Drop(TagsWithdrawnBy(erasure));
    audit_.BreakOff();
    owners_.Forget([&](const auto& owner) { return Concerns(erasure, owner.first, owner.second); });
    drop();
    sessions_.Erase(erasure);
  };
}

void Corrector::OnCursor(const std::string& cursor) {
  calls_.set_cursor(cursor);
  if (!has_hot_notes_) encode_queue_.AddHot(chunks_.HotNotes());
  has_hot_notes_ = true;
}

// Any erasure may have been among the lost events.
StoreWatcher::Rest Corrector::OnReset() {
  detector_.Clear();
  encoders_.Clear();
  memory_->WithdrawAll();
  sessions_.table().WithdrawAll();
  audit_.DropWithdrawn();
  return [this] {
    encode_queue_.Drop([](const std::string&) { return true; });
    audit_.BreakOff();
  };
}

}  // namespace memshift
