// NoteStore's puts and deletes.
#include <google/protobuf/util/time_util.h>

#include <map>

#include "absl/time/clock.h"
#include "base/secret.h"
#include "proto/limits.h"
#include "services/common/word_print.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/note_batch.h"
#include "services/memory_store/note_format.h"
#include "services/memory_store/note_store.h"
#include "services/memory_store/receipt.h"
#include "services/memory_store/validation.h"

namespace memshift {
namespace {

using google::protobuf::util::TimeUtil;

// A put that was checked just before its note's time may be written this much later.
constexpr int64_t kSweepOverlapSeconds = 600;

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

// Expired or not.
absl::StatusOr<std::optional<v1::Memory>> ReadStored(const RowReader& rows, const NoteName& name) {
  ASSIGN_OR_RETURN(const auto value,
                   rows.Get(NoteKey(OwnerPrefix(name.tenant, name.owner), name.id)));
  if (!value) return std::nullopt;
  return DecodeNote(*value, name.owner, name.id);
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

// What one batch does to one note, which it may name several times.
struct NoteUpdate {
  std::optional<v1::Memory> stored;
  const v1::Memory* latest = nullptr;
  bool changed = false;
};

}  // namespace

absl::StatusOr<std::vector<PutResult>> NoteStore::Put(const std::string& tenant,
                                                      std::vector<v1::Memory> notes, bool encode,
                                                      const Interrupt& interrupt,
                                                      const WriteTerms& terms) {
  ASSIGN_OR_RETURN(const auto receipt, ReceiptFor(tenant, "put", notes, terms));
  std::vector<PutResult> results;
  std::vector<std::string> keys;
  for (v1::Memory& note : notes) {
    if (const absl::Status status = PrepareNote(note); !status.ok()) {
      results.emplace_back(status);
      continue;
    }
    if (note.id().empty()) note.set_id(receipt ? receipt->NewId(results.size()) : NewSecret());
    note.set_etag(NoteEtag(note));
    keys.push_back(NoteKey(OwnerPrefix(tenant, note.owner()), note.id()));
    *results.emplace_back(v1::PutMemoryResponse())->mutable_memory() = std::move(note);
  }
  if (keys.empty()) return results;
  if (receipt) keys.push_back(receipt->key());
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf(keys)));
  Transaction& rows = *transaction;
  RETURN_IF_ERROR(rows.Expect(keys));
  if (receipt) {
    ASSIGN_OR_RETURN(const bool done, receipt->Replay(rows, results));
    if (done) return results;
  }

  std::map<std::string, NoteUpdate> updates;
  std::vector<v1::NoteEvent> events;
  auto key = keys.begin();
  for (PutResult& result : results) {
    if (!result.ok()) continue;
    v1::Memory& note = *result->mutable_memory();
    NoteUpdate& update = updates[*key++];
    const v1::Memory* last = update.latest;
    if (!last) {
      ASSIGN_OR_RETURN(update.stored, ReadStored(rows, {tenant, note.owner(), note.id()}));
      if (update.stored) last = &*update.stored;
    }
    const v1::Memory* const old = last && !HasExpired(*last) ? last : nullptr;
    RETURN_IF_ERROR(CheckTerms(terms, old));
    result->set_outcome(Settle(note, old));
    update.latest = &note;
    update.changed |= result->outcome() != v1::PUT_OUTCOME_UNCHANGED;
    if (last && last->text() == note.text()) continue;
    events.push_back(Event(last ? v1::NoteEvent::KIND_EDITED : v1::NoteEvent::KIND_CREATED, tenant,
                           last ? *last : note, encode));
  }

  NoteBatch batch(rows);
  for (const auto& [name, update] : updates) {
    RETURN_IF_ERROR(interrupt());
    if (!update.changed) continue;
    RETURN_IF_ERROR(
        batch.Replace(tenant, update.stored ? &*update.stored : nullptr, update.latest));
  }
  if (receipt) RETURN_IF_ERROR(receipt->Record(results, batch.rows()));
  const int64_t reserved = terms.quota_bytes > 0 ? std::max<int64_t>(batch.growth(), 0) : 0;
  if (reserved > 0) RETURN_IF_ERROR(Reserve(rows, tenant, terms.quota_bytes, reserved));
  const absl::Status written = batch.Write(std::move(events));
  if (const std::lock_guard lock(quota_mutex_); reserved > 0) growing_[tenant] -= reserved;
  RETURN_IF_ERROR(written);
  return results;
}

// A write counts from before it starts until after it has ended, so the parallel ones of one store
// never overshoot.
absl::Status NoteStore::Reserve(const RowReader& rows, const std::string& tenant,
                                int64_t quota_bytes, int64_t bytes) {
  const std::lock_guard lock(quota_mutex_);
  ASSIGN_OR_RETURN(const auto usage, ReadUsage(rows, tenant, {}));
  if (usage.bytes() + growing_[tenant] + bytes > quota_bytes) {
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
  Transaction& rows = *transaction;
  RETURN_IF_ERROR(interrupt());
  NoteBatch batch(rows);
  if (receipt) {
    ASSIGN_OR_RETURN(const bool done, receipt->Replay(rows, {}));
    if (done) return absl::OkStatus();
    RETURN_IF_ERROR(receipt->Record({}, batch.rows()));
  }
  ASSIGN_OR_RETURN(const auto note, ReadStored(rows, {tenant, owner, id}));
  if (!note || HasExpired(*note)) return NoSuchNote(owner, id);
  RETURN_IF_ERROR(CheckTerms(terms, &*note));
  RETURN_IF_ERROR(batch.Replace(tenant, &*note, nullptr));
  return batch.Write({Event(v1::NoteEvent::KIND_DELETED, tenant, *note, /*encode=*/false)});
}

absl::Status NoteStore::DeleteExpired(absl::Time now, const Interrupt& interrupt) {
  const std::string end = ExpiryKey(absl::ToUnixSeconds(now) + 1, "");
  std::string from = ExpiryKey(swept_until_, "");
  for (bool more = true; more;) {
    RETURN_IF_ERROR(interrupt());
    std::vector<std::string> due;
    const auto take = [&](std::string_view rest, std::string_view) {
      std::string key = kExpiryPrefix + std::string(rest);
      if (key >= end) return false;
      due.push_back(std::move(key));
      return due.size() < kMaxBatchNotes;
    };
    RETURN_IF_ERROR(records_.Scan(kExpiryPrefix, from.substr(1), take));
    if (!due.empty()) RETURN_IF_ERROR(DeleteDue(due));
    more = due.size() == kMaxBatchNotes;
    if (more) from = due.back() + '\0';
  }
  swept_until_ = absl::ToUnixSeconds(std::min(now, absl::Now())) - kSweepOverlapSeconds;
  return absl::OkStatus();
}

absl::Status NoteStore::DeleteDue(const std::vector<std::string>& expiry_keys) {
  std::vector<std::string> keys;
  keys.reserve(expiry_keys.size());
  for (const std::string& key : expiry_keys) keys.push_back(key.substr(ExpiryKey(0, "").size()));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf(keys)));
  Transaction& rows = *transaction;
  RETURN_IF_ERROR(rows.Expect(expiry_keys));
  NoteBatch batch(rows);
  std::vector<v1::NoteEvent> events;
  for (size_t i = 0; i < keys.size(); ++i) {
    // A note that was put again since the scan has lost this row.
    ASSIGN_OR_RETURN(const auto still_due, rows.Get(expiry_keys[i]));
    if (!still_due) continue;
    RETURN_IF_ERROR(FromRocks(batch.rows().Delete(expiry_keys[i])));
    const std::optional<NoteName> name = ParseNoteKey(keys[i]);
    if (!name) {
      RETURN_IF_ERROR(FromRocks(batch.rows().Delete(keys[i])));
      continue;
    }
    ASSIGN_OR_RETURN(const auto note, ReadStored(rows, *name));
    if (!note) continue;
    RETURN_IF_ERROR(batch.Replace(name->tenant, &*note, nullptr));
    events.push_back(Event(v1::NoteEvent::KIND_DELETED, name->tenant, *note, /*encode=*/false));
  }
  return batch.Write(std::move(events));
}

}  // namespace memshift
