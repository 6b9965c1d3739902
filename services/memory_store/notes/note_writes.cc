// NoteStore's puts and deletes.
#include <google/protobuf/util/time_util.h>

#include <map>

#include "absl/time/clock.h"
#include "base/secret.h"
#include "proto/limits.h"
#include "services/common/word_print.h"
#include "services/memory_store/notes/note_store.h"
#include "services/memory_store/notes/receipt.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {
namespace {

using google::protobuf::util::TimeUtil;

// Completes `note` as it is to be stored over `old`, which may be null.
v1::PutOutcome Settle(v1::Memory& note, const v1::Memory* old) {
  const auto now = TimeUtil::MicrosecondsToTimestamp(absl::ToUnixMicros(absl::Now()));
  if (!note.has_create_time()) *note.mutable_create_time() = old ? old->create_time() : now;
  const bool same = old && old->etag() == note.etag() && old->create_time() == note.create_time();
  if (!note.has_update_time()) *note.mutable_update_time() = same ? old->update_time() : now;
  if (!old) return v1::PUT_OUTCOME_CREATED;
  return same && old->update_time() == note.update_time() ? v1::PUT_OUTCOME_UNCHANGED
                                                          : v1::PUT_OUTCOME_UPDATED;
}

// `note` is the old one, unless it is new.
v1::NoteEvent Event(v1::NoteEvent::Kind kind, const std::string& tenant, const v1::Memory& note,
                    bool encode) {
  v1::NoteEvent event;
  if (kind != v1::NoteEvent::KIND_CREATED) event.set_words(PrintOfNote(note.text()));
  event.set_kind(kind);
  event.set_tenant(tenant);
  *event.mutable_owner() = note.owner();
  event.set_id(note.id());
  event.set_encode(encode);
  return event;
}

absl::Status CheckTerms(const WriteTerms& terms, const v1::Memory* old) {
  if (terms.if_absent && old != nullptr) return absl::AlreadyExistsError("the note exists");
  if (terms.if_etag && (old == nullptr || old->etag() != *terms.if_etag)) {
    return Aborted("the note has changed or gone since it had that etag");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::optional<Receipt>> ReceiptFor(const std::string& tenant, const char* kind,
                                                  std::span<const v1::Memory> notes,
                                                  const WriteTerms& terms) {
  if (terms.request_id.empty()) return std::nullopt;
  if (terms.request_id.size() > kMaxNameBytes) {
    return InvalidArgument("a request id has at most {} bytes", kMaxNameBytes);
  }
  FieldHasher request;
  request.Add(kind).Add(terms.if_absent ? "absent" : terms.if_etag ? "=" + *terms.if_etag : "");
  for (const v1::Memory& note : notes) request.Add(note.SerializeAsString());
  return Receipt(tenant, terms.request_id, request);
}

// Settles each put over the stored note, or over an earlier put of the same batch. `names` are
// those of the results that are OK.
absl::StatusOr<Changes> PlanPuts(const RecordReader& stored, std::span<const NoteName> names,
                                 std::span<PutResult> results, bool encode,
                                 const WriteTerms& terms) {
  std::map<std::string, Changes::Note> by_key;
  RETURN_IF_ERROR(stored.ReadNotes(names, [&](size_t index, v1::Memory note) {
    by_key[names[index].key()].before = std::move(note);
    return absl::OkStatus();
  }));
  Changes changes;
  auto name = names.begin();
  for (PutResult& result : results) {
    if (!result.ok()) continue;
    v1::Memory& note = *result->mutable_memory();
    Changes::Note& change = by_key[name->key()];
    change.tenant = (name++)->tenant;
    const std::optional<v1::Memory>& last = change.after ? change.after : change.before;
    const v1::Memory* const old = last && !HasExpired(*last) ? &*last : nullptr;
    RETURN_IF_ERROR(CheckTerms(terms, old));
    result->set_outcome(Settle(note, old));
    if (!last || last->text() != note.text()) {
      changes.events.push_back(
          Event(last ? v1::NoteEvent::KIND_EDITED : v1::NoteEvent::KIND_CREATED, change.tenant,
                last ? *last : note, encode));
    }
    if (result->outcome() != v1::PUT_OUTCOME_UNCHANGED) change.after = note;
  }
  for (auto& [key, change] : by_key) {
    if (change.after) changes.notes.push_back(std::move(change));
  }
  return changes;
}

void AddDelete(const std::string& tenant, v1::Memory note, Changes& changes) {
  changes.events.push_back(Event(v1::NoteEvent::KIND_DELETED, tenant, note, /*encode=*/false));
  changes.notes.push_back({tenant, std::move(note)});
}

}  // namespace

absl::StatusOr<std::vector<PutResult>> NoteStore::Put(const std::string& tenant,
                                                      std::vector<v1::Memory> notes, bool encode,
                                                      const Interrupt& interrupt,
                                                      const WriteTerms& terms) {
  ASSIGN_OR_RETURN(const auto receipt, ReceiptFor(tenant, "put", notes, terms));
  std::vector<PutResult> results;
  std::vector<NoteName> names;
  std::vector<std::string> keys;
  for (v1::Memory& note : notes) {
    if (const absl::Status status = PrepareNote(note); !status.ok()) {
      results.emplace_back(status);
      continue;
    }
    if (note.id().empty()) note.set_id(receipt ? receipt->NewId(results.size()) : NewSecret());
    note.set_etag(NoteEtag(note));
    keys.push_back(names.emplace_back(NoteName{tenant, note.owner(), note.id()}).key());
    *results.emplace_back(v1::PutMemoryResponse())->mutable_memory() = std::move(note);
  }
  if (keys.empty()) return results;
  if (receipt) keys.push_back(receipt->key());
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf(keys)));
  if (receipt) {
    ASSIGN_OR_RETURN(const bool done, receipt->Replay(*transaction, results));
    if (done) return results;
  }
  ASSIGN_OR_RETURN(Changes changes, PlanPuts(*transaction, names, results, encode, terms));
  if (receipt) receipt->Record(results, changes);
  RETURN_IF_ERROR(interrupt());

  int64_t growth = 0;
  for (const Changes::Note& note : changes.notes)
    growth += BytesOf(note.after) - BytesOf(note.before);
  const int64_t reserved = terms.quota_bytes > 0 ? growth : 0;
  if (reserved > 0) RETURN_IF_ERROR(Reserve(*transaction, tenant, terms.quota_bytes, reserved));
  const absl::Status written = transaction->Commit(changes);
  if (const MutexLock lock(quota_mutex_); reserved > 0) growing_[tenant] -= reserved;
  RETURN_IF_ERROR(written);
  return results;
}

// A write counts from before it starts until after it has ended, so the parallel ones of one store
// never overshoot.
absl::Status NoteStore::Reserve(const RecordReader& stored, const std::string& tenant,
                                int64_t quota_bytes, int64_t bytes) {
  const MutexLock lock(quota_mutex_);
  ASSIGN_OR_RETURN(const Totals usage, stored.Usage({tenant}));
  if (usage.size + growing_[tenant] + bytes > quota_bytes) {
    return ResourceExhausted("the write would take the tenant past its quota of {} bytes",
                             quota_bytes);
  }
  growing_[tenant] += bytes;
  return absl::OkStatus();
}

absl::Status NoteStore::Delete(const std::string& tenant, const v1::Owner& owner,
                               const std::string& id, const Interrupt& interrupt,
                               const WriteTerms& terms) {
  RETURN_IF_ERROR(CheckNoteName(owner, id));
  v1::Memory name;
  *name.mutable_owner() = owner;
  name.set_id(id);
  ASSIGN_OR_RETURN(const auto receipt, ReceiptFor(tenant, "delete", {&name, 1}, terms));
  const std::string key = NoteKey(OwnerPrefix(tenant, owner), id);
  ASSIGN_OR_RETURN(const auto transaction,
                   records_.Begin(StripesOf({key, receipt ? receipt->key() : key})));
  RETURN_IF_ERROR(interrupt());
  Changes changes;
  if (receipt) {
    ASSIGN_OR_RETURN(const bool done, receipt->Replay(*transaction, {}));
    if (done) return absl::OkStatus();
    receipt->Record({}, changes);
  }
  ASSIGN_OR_RETURN(auto note, transaction->ReadNote({tenant, owner, id}));
  if (!note || HasExpired(*note)) return NoSuchNote(owner, id);
  RETURN_IF_ERROR(CheckTerms(terms, &*note));
  AddDelete(tenant, *std::move(note), changes);
  return transaction->Commit(changes);
}

absl::Status NoteStore::DeleteExpired(absl::Time now, const Interrupt& interrupt) {
  return records_.Expire(now, [&](std::span<const NoteName> due) {
    RETURN_IF_ERROR(interrupt());
    std::vector<std::string> keys(due.size());
    std::ranges::transform(due, keys.begin(), &NoteName::key);
    ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf(keys)));
    Changes changes;
    RETURN_IF_ERROR(transaction->ReadNotes(due, [&](size_t index, v1::Memory note) {
      // It may have been put again meanwhile.
      if (HasExpired(note, now)) AddDelete(due[index].tenant, std::move(note), changes);
      return absl::OkStatus();
    }));
    return transaction->Commit(changes);
  });
}

absl::Status NoteStore::SetEncodingContext(const std::string& tenant, const std::string& text) {
  if (text.size() > kMaxEncodingContextBytes) {
    return InvalidArgument("the context has {} bytes; the limit is {}", text.size(),
                           kMaxEncodingContextBytes);
  }
  v1::NoteEvent event;
  event.set_kind(v1::NoteEvent::KIND_CONTEXT_SET);
  event.set_tenant(tenant);
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin({}));
  return transaction->Commit({.contexts = {{tenant, text}}, .events = {event}});
}

}  // namespace memshift
