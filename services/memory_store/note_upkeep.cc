// What NoteStore does to whole owners and whole databases.
#include "base/secret.h"
#include "base/status.h"
#include "services/memory_store/langgraph_labels.h"
#include "services/memory_store/note_batch.h"
#include "services/memory_store/note_format.h"
#include "services/memory_store/note_store.h"
#include "services/memory_store/session_records.h"
#include "services/memory_store/validation.h"

namespace memshift {

absl::StatusOr<NoteStore::Erased> NoteStore::Erase(const std::string& tenant,
                                                   const v1::Owner& owner,
                                                   const std::string& erasure) {
  RETURN_IF_ERROR(CheckOwner(owner));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(~Stripes()));
  NoteBatch batch(*transaction);
  Erased erased;
  ASSIGN_OR_RETURN(erased.notes, batch.RemoveOwner(tenant, owner));
  ASSIGN_OR_RETURN(const std::vector<v1::Memory> labels, LabelsOnlyOf(*transaction, tenant, owner));
  for (const v1::Memory& label : labels) {
    RETURN_IF_ERROR(batch.Replace(tenant, &label, nullptr));
    erased.spaces.push_back(label.owner());
  }
  RETURN_IF_ERROR(
      FromRocks(batch.rows().Put(ErasureKey(erasure), OwnerHash(OwnerPrefix(tenant, owner)))));
  v1::NoteEvent event;
  event.set_kind(v1::NoteEvent::KIND_ERASED);
  event.set_tenant(tenant);
  *event.mutable_owner() = owner;
  event.set_id(erasure);
  RETURN_IF_ERROR(batch.Write({event}));
  return erased;
}

absl::Status NoteStore::Purge(const std::string& tenant, const v1::Owner& owner,
                              const Erased& erased) {
  const std::string prefix = OwnerPrefix(tenant, owner);
  RETURN_IF_ERROR(SessionRecords(records_).Erase(prefix));
  std::vector<std::string> prefixes = PrefixesOf(tenant, owner);
  prefixes.insert(prefixes.end(), {SessionRecordKey(prefix, ""), kExpiryPrefix});
  for (const v1::Owner& space : erased.spaces)
    std::ranges::copy(PrefixesOf(tenant, space), std::back_inserter(prefixes));
  return records_.Purge(prefixes);
}

absl::StatusOr<std::string> NoteStore::History() const {
  ASSIGN_OR_RETURN(const auto history, records_.Get(kHistoryKey));
  if (history) return *history;
  bool has_rows = false;
  RETURN_IF_ERROR(records_.Scan("", "", [&](std::string_view, std::string_view) {
    has_rows = true;
    return false;
  }));
  return has_rows ? kFirstHistory : "";
}

absl::Status NoteStore::BeginHistory(const std::string& before) {
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf({kHistoryKey})));
  ASSIGN_OR_RETURN(const auto history, transaction->Get(kHistoryKey));
  rocksdb::WriteBatch batch;
  if (history.value_or(before) == before)
    RETURN_IF_ERROR(FromRocks(batch.Put(kHistoryKey, NewSecret())));
  return transaction->Commit(batch, {});
}

absl::StatusOr<std::vector<LoggedErasure>> NoteStore::Erasures() const {
  std::vector<LoggedErasure> erasures;
  RETURN_IF_ERROR(
      records_.Scan(ErasureKey(""), "", [&](std::string_view id, std::string_view hash) {
        erasures.push_back({std::string(id), std::string(hash)});
        return true;
      }));
  return erasures;
}

absl::Status NoteStore::Replay(const std::vector<LoggedErasure>& log) {
  ASSIGN_OR_RETURN(const auto marked, Erasures());
  std::map<std::string, std::string> due;  // an erasure, by its owner's hash
  rocksdb::WriteBatch marks;
  for (const LoggedErasure& erasure : Without(log, marked)) {
    due[erasure.owner_hash] = erasure.id;
    RETURN_IF_ERROR(FromRocks(marks.Put(ErasureKey(erasure.id), erasure.owner_hash)));
  }
  if (due.empty()) return absl::OkStatus();
  for (const std::string& kind : {NoteKey("", ""), SessionRecordKey("", "")}) {
    // From one owner's first row to the next one's.
    for (std::string from;;) {
      std::optional<NoteName> name;
      RETURN_IF_ERROR(records_.Scan(kind, from, [&](std::string_view key, std::string_view) {
        name = ParseNoteKey(NoteKey("", key));
        return false;
      }));
      if (!name) break;
      const std::string prefix = OwnerPrefix(name->tenant, name->owner);
      from = PrefixEnd(prefix);
      if (const auto found = due.find(OwnerHash(prefix)); found != due.end()) {
        RETURN_IF_ERROR(SessionRecords(records_).Erase(prefix));
        RETURN_IF_ERROR(Erase(name->tenant, name->owner, found->second).status());
      }
    }
  }
  // All rows, since the files may also hold notes that were deleted before their owner's erasure.
  RETURN_IF_ERROR(records_.Purge({""}));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin({}));
  return transaction->Commit(marks, {});
}

absl::StatusOr<int64_t> NoteStore::Verify() const {
  ASSIGN_OR_RETURN(const auto moment, records_.Snapshot());
  const RowReader& rows = *moment;
  RETURN_IF_ERROR(rows.Scan("", "", [](std::string_view, std::string_view) { return true; }));
  std::map<std::string, int64_t> by_tenant;
  const auto check = [&](std::string_view key, std::string_view value) -> absl::StatusOr<bool> {
    const std::optional<NoteName> name = ParseNoteKey("n" + std::string(key));
    if (!name) return DataLoss("a note's key is damaged");
    ASSIGN_OR_RETURN(const v1::Memory note, DecodeNote(value, name->owner, name->id));
    ASSIGN_OR_RETURN(
        const auto terms,
        rows.Get(IndexKeys(OwnerPrefix(name->tenant, name->owner)).TermList(name->id)));
    if (note.etag() != NoteEtag(note))
      return DataLoss("note '{}' does not match its etag", name->id);
    if (!terms) return DataLoss("note '{}' is missing from the keyword index", name->id);
    ++by_tenant[name->tenant];
    return true;
  };
  RETURN_IF_ERROR(rows.Scan("n", "", check));
  int64_t total = 0;
  for (const auto& [tenant, notes] : by_tenant) {
    ASSIGN_OR_RETURN(const auto usage, ReadUsage(rows, tenant, {}));
    if (usage.notes() != notes)
      return DataLoss("tenant '{}' has {} of its {} notes", tenant, notes, usage.notes());
    total += notes;
  }
  return total;
}

}  // namespace memshift
