#include "services/corrector/corrector_state.h"

#include "core/reuse/encoding_context.h"
#include "services/corrector/prompt/tags.h"

namespace memshift {
namespace {

// So that the first request after a start can use the caches.
constexpr absl::Duration kFirstLeaseWait = absl::Seconds(1);

KvBudgets BudgetsOf(const Runtime& runtime, const CorrectorOptions& options) {
  const int rows = runtime.PoolRows(options.kv_pool);
  const auto cache_rows = [&](int64_t bytes) {
    return bytes == 0 ? rows / 2 : runtime.PoolRows(bytes);
  };
  return {.pool_rows = rows,
          .exact_rows = cache_rows(options.exact_cache),
          .repaired_rows = cache_rows(options.repair_cache),
          .chunk_bytes = static_cast<size_t>(options.chunk_cache > 0 ? options.chunk_cache
                                                                     : runtime.DefaultKvBytes()),
          .host_chunk_bytes = static_cast<size_t>(
              runtime.backend->traits().has_own_memory ? options.host_cache : 0),
          .share_after = options.share_after};
}

}  // namespace

struct CorrectorState::Loaded {
  std::vector<TokenId> encoding_context;
  Codec codec;
  std::unique_ptr<KvMemory> memory;
  std::unique_ptr<RetentionHead> head;
};

absl::StatusOr<std::unique_ptr<CorrectorState>> CorrectorState::Create(
    const Runtime& runtime, const CorrectorOptions& options, const Peers& stores,
    prometheus::Registry& registry) {
  const KvBudgets budgets = BudgetsOf(runtime, options);
  Loaded loaded{};
  ASSIGN_OR_RETURN(loaded.encoding_context,
                   LoadEncodingContext(runtime, options.encoding_context, budgets.pool_rows));
  ASSIGN_OR_RETURN(loaded.codec, FindCodec(options.codec));
  ASSIGN_OR_RETURN(loaded.memory, KvMemory::Create(*runtime.model, budgets));
  if (!options.retention_head.empty()) {
    ASSIGN_OR_RETURN(loaded.head, RetentionHead::Load(options.retention_head, *runtime.model));
  }
  std::unique_ptr<CorrectorState> state(
      new CorrectorState(runtime, options, stores, registry, std::move(loaded)));
  if (state->encoders.usual()->capacity() < 1) {
    return InvalidArgument(
        "the encoding context leaves no room for a note in the model's context and --kv-pool");
  }
  state->watcher.HasLease(kFirstLeaseWait);
  return state;
}

CorrectorState::CorrectorState(const Runtime& runtime, const CorrectorOptions& options,
                               const Peers& stores, prometheus::Registry& registry, Loaded loaded)
    : runtime(runtime),
      metrics(registry),
      memory(std::move(loaded.memory)),
      encoders(runtime, *memory, std::move(loaded.encoding_context), loaded.codec),
      calls(stores, options.store_timeout),
      stored_chunks(*runtime.model, loaded.codec, calls),
      // Short passes, since a request may have to wait for one.
      chunks(*memory, stored_chunks, metrics, planner, runtime.backend->traits().batch_rows / 4),
      detector(options.detect_cache),
      recurring(*runtime.tokenizer, *runtime.chat_template, *memory, options.learn_cache,
                absl::Seconds(options.learn_ttl)),
      prompts(*runtime.tokenizer, *memory),
      sessions(runtime, *memory, calls, stored_chunks, std::move(loaded.head), options),
      encode_queue(*memory, chunks, std::bind_front(&CorrectorState::ReadPutNote, this)),
      audit(runtime, *memory, chunks, owners, metrics, options.audit_rate),
      staging(memory->pool().rows().capacity()),
      watcher(stores, {.on_event = std::bind_front(&CorrectorState::OnEvent, this),
                       .on_reset = std::bind_front(&CorrectorState::OnReset, this),
                       .on_cursor = std::bind_front(&CorrectorState::OnCursor, this)}) {}

absl::StatusOr<std::vector<Note>> CorrectorState::ReadNotes(
    const Caller& caller, const std::string& user,
    const google::protobuf::RepeatedPtrField<v1::Part>& parts) {
  return calls.stores().Try(user, [&](const Peer& peer) {
    return PromptBuilder(runtime, encoders.Find(*peer.store, caller), *peer.store, caller, user)
        .BuildNotes(parts);
  });
}

std::string CorrectorState::ExactSalt(const Caller& caller, const v1::Prompt& prompt,
                                      const v1::SessionOptions& session) {
  return watcher.HasLease() ? salts.ForExact(caller.tenant, prompt, session) : "";
}

void CorrectorState::RefreshMetrics() {
  // The look for hot notes counts too, or a new corrector would seem done before it has begun.
  const size_t unlisted = has_hot_notes_ ? 0 : 1;
  metrics.SetGauges(*memory, unlisted + encode_queue.size(), watcher.HasLease(),
                    calls.stores().CountUp());
  metrics.learned_bytes().Set(recurring.bytes());
  metrics.SetSessionGauges(sessions.table().usage(), sessions.context().pages.bytes());
}

absl::StatusOr<std::vector<Note>> CorrectorState::ReadPutNote(const v1::NoteEvent& event) {
  if (runtime.config.is_hybrid()) return std::vector<Note>();  // It has no use for chunks.
  google::protobuf::RepeatedPtrField<v1::Part> parts;
  v1::MemoryReference& reference = *parts.Add()->mutable_memory();
  reference.set_id(event.id());
  reference.set_space(event.owner().space());
  return ReadNotes({event.tenant()}, event.owner().user(), parts);
}

StoreWatcher::Rest CorrectorState::OnEvent(const v1::NoteEvent& event) {
  if (event.kind() == v1::NoteEvent::KIND_SESSION_DROPPED) {
    salts.Withdraw(event);
    return sessions.OnDropped(event);
  }
  detector.OnEvent(event);  // First, so that no request after the withdrawal finds the old text.
  if (event.kind() == v1::NoteEvent::KIND_ERASED) return Erase(event);
  if (event.kind() == v1::NoteEvent::KIND_CONTEXT_SET) {
    encoders.Clear();
  } else if (event.kind() != v1::NoteEvent::KIND_CREATED) {
    Withdraw(event);
  }
  if (event.encode()) encode_queue.AddPut(event);
  return nullptr;
}

// Work that is under way drops what it caches later, by the memory's version.
void CorrectorState::Withdraw(const v1::NoteEvent& event) {
  const TagTest withdrawn = TagsWithdrawnBy(event);
  memory->Withdraw(withdrawn);
  sessions.table().Withdraw(withdrawn);
  prompts.Withdraw(withdrawn);
  salts.Withdraw(event);
  audit.DropWithdrawn();
}

// The caches go at once, and again when all has ended that could add the owner's KV to them.
StoreWatcher::Rest CorrectorState::Erase(const v1::NoteEvent& erasure) {
  const auto drop = [this, erasure] {
    Withdraw(erasure);
    staging.Erase(erasure);
    recurring.Erase(erasure);
    memory->EraseChunks({ScopedName(erasure.tenant(), erasure.owner(), "")});
  };
  std::function<void()> await_end = running.Cancel(erasure);
  drop();
  return [this, erasure, drop, await_end = std::move(await_end)] {
    await_end();
    encode_queue.Drop(TagsWithdrawnBy(erasure));
    audit.BreakOff();
    owners.Forget([&](const auto& owner) { return Concerns(erasure, owner.first, owner.second); });
    drop();
    sessions.Erase(erasure);
  };
}

void CorrectorState::OnCursor(const std::string& cursor) {
  calls.set_cursor(cursor);
  if (!has_hot_notes_) encode_queue.AddHot(stored_chunks.HotNotes());
  has_hot_notes_ = true;
}

// Any erasure may have been among the lost events.
StoreWatcher::Rest CorrectorState::OnReset() {
  detector.Clear();
  encoders.Clear();
  memory->WithdrawAll();
  sessions.table().WithdrawAll();
  recurring.Clear();
  salts.Clear();
  prompts.Withdraw({});
  audit.DropWithdrawn();
  return [this] {
    encode_queue.Drop({});
    audit.BreakOff();
  };
}

}  // namespace memshift
