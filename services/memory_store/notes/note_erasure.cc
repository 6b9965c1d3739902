// What NoteStore does to whole owners and whole databases.
#include "base/secret.h"
#include "services/memory_store/notes/langgraph_labels.h"
#include "services/memory_store/notes/note_store.h"
#include "services/memory_store/notes/response_records.h"
#include "services/memory_store/notes/session_records.h"
#include "services/memory_store/notes/validation.h"
#include "services/memory_store/records/note_format.h"

namespace memshift {

absl::StatusOr<NoteStore::Erased> NoteStore::Erase(const std::string& tenant,
                                                   const v1::Owner& owner,
                                                   const std::string& erasure) {
  RETURN_IF_ERROR(CheckOwner(owner));
  const OwnerName name{tenant, owner};
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(~Stripes()));
  ASSIGN_OR_RETURN(const Totals usage, transaction->Usage(name));
  Erased erased{usage.notes, {name}};
  Changes changes{.erased = {name},
                  .ended_links = {LinkTo(OwnerHash(name.prefix()))},
                  .erasures = {{erasure, OwnerHash(name.prefix())}}};
  ASSIGN_OR_RETURN(const std::vector<v1::Memory> labels, LabelsOnlyOf(*transaction, tenant, owner));
  for (const v1::Memory& label : labels) {
    changes.notes.push_back({tenant, label});
    erased.owners.push_back({tenant, label.owner()});
  }
  v1::NoteEvent& event = changes.events.emplace_back();
  event.set_kind(v1::NoteEvent::KIND_ERASED);
  event.set_tenant(tenant);
  *event.mutable_owner() = owner;
  event.set_id(erasure);
  RETURN_IF_ERROR(transaction->Commit(changes));
  return erased;
}

absl::Status NoteStore::Purge(const Erased& erased) {
  RETURN_IF_ERROR(SessionRecords(records_).Erase(erased.owners.front()));
  // A worker may have stored one more before it heard of the erasure.
  RETURN_IF_ERROR(EndResponses(records_, {LinkTo(OwnerHash(erased.owners.front().prefix()))}));
  return records_.Purge(erased.owners);
}

absl::StatusOr<std::string> NoteStore::History() const {
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  return reader->History();
}

absl::Status NoteStore::BeginHistory(const std::string& before) {
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf({kHistoryKey})));
  ASSIGN_OR_RETURN(const std::string history, transaction->History());
  const bool is_outdated = history == before || history == kFirstHistory;
  return is_outdated ? transaction->Commit({.history = NewSecret()}) : absl::OkStatus();
}

absl::StatusOr<std::vector<LoggedErasure>> NoteStore::Erasures() const {
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  return reader->Erasures();
}

absl::Status NoteStore::Replay(const std::vector<LoggedErasure>& log) {
  ASSIGN_OR_RETURN(const auto marked, Erasures());
  const Changes marks{.erasures = Without(log, marked)};
  if (marks.erasures.empty()) return absl::OkStatus();
  std::map<std::string, std::string> due;  // an erasure, by its owner's hash
  std::vector<uint64_t> links;
  for (const LoggedErasure& erasure : marks.erasures) {
    due[erasure.owner_hash] = erasure.id;
    links.push_back(LinkTo(erasure.owner_hash));
  }
  RETURN_IF_ERROR(EndResponses(records_, links));
  ASSIGN_OR_RETURN(auto reader, records_.Latest());
  ASSIGN_OR_RETURN(const auto owners, std::exchange(reader, nullptr)->Owners());
  for (const OwnerName& name : owners) {
    const auto erasure = due.extract(OwnerHash(name.prefix()));
    if (erasure.empty()) continue;
    RETURN_IF_ERROR(SessionRecords(records_).Erase(name));
    RETURN_IF_ERROR(Erase(name.tenant, name.owner, erasure.mapped()).status());
  }
  // Anybody's, since the files may also hold notes that were deleted before their owner's erasure.
  RETURN_IF_ERROR(records_.Purge({}));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin({}));
  return transaction->Commit(marks);
}

absl::StatusOr<int64_t> NoteStore::Verify() const {
  ASSIGN_OR_RETURN(const auto moment, records_.Snapshot());
  std::map<std::string, int64_t> by_tenant;
  std::map<std::string, int64_t> by_owner;  // by prefix
  RETURN_IF_ERROR(moment->Export([&](const Changes& some) {
    for (const auto& [tenant, before, note] : some.notes) {
      if (!note || note->etag() != NoteEtag(*note))
        return DataLoss("a note of tenant '{}' does not match its etag", tenant);
      ++by_tenant[tenant];
      ++by_owner[OwnerPrefix(tenant, note->owner())];
    }
    return absl::OkStatus();
  }));
  ASSIGN_OR_RETURN(const auto owners, moment->Owners());
  for (const OwnerName& name : owners) {
    ASSIGN_OR_RETURN(const Totals indexed, moment->Indexed(name));
    if (indexed.notes != by_owner[name.prefix()])
      return DataLoss("the keyword index of tenant '{}' does not match its notes", name.tenant);
  }
  int64_t total = 0;
  for (const auto& [tenant, notes] : by_tenant) {
    ASSIGN_OR_RETURN(const Totals usage, moment->Usage({tenant}));
    if (usage.notes != notes)
      return DataLoss("tenant '{}' has {} of its {} notes", tenant, notes, usage.notes);
    total += notes;
  }
  return total;
}

}  // namespace memshift
