#include "services/memory_store/notes/session_records.h"

#include "absl/time/clock.h"
#include "proto/limits.h"

namespace memshift {
namespace {

absl::StatusOr<NoteName> NameOfSession(const std::string& tenant, const std::string& user,
                                       const std::string& id) {
  if (std::max(user.size(), id.size()) <= kMaxNameBytes)
    return NoteName{tenant, OwnerOfSession(user), id};
  return InvalidArgument("a user and a session's id have at most {} bytes", kMaxNameBytes);
}

}  // namespace

absl::Status SessionRecords::Write(const std::string& tenant, const v1::SessionRecord& record,
                                   absl::FunctionRef<absl::Status()> may_write) {
  ASSIGN_OR_RETURN(const NoteName name,
                   NameOfSession(tenant, record.session().user(), record.session().id()));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf({name.key()})));
  RETURN_IF_ERROR(may_write());
  return transaction->Commit({.sessions = {{name, record}}});
}

absl::StatusOr<v1::ReadSessionsResponse> SessionRecords::Read(
    const std::string& tenant, const v1::ReadSessionsRequest& request) const {
  ASSIGN_OR_RETURN(NoteName first, NameOfSession(tenant, request.user(), ""));
  first.id = request.first_id();
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  v1::ReadSessionsResponse response;
  ASSIGN_OR_RETURN(const auto reader, records_.Latest());
  RETURN_IF_ERROR(reader->ListSessions(first, [&](v1::SessionRecord record) {
    if (record.corrector() == request.corrector() || record.session().expire_time().seconds() < now)
      return true;
    if (request.count() > 1) record.mutable_session()->clear_messages();
    *response.add_sessions() = record.session();
    return response.sessions_size() < std::min<int>(request.count(), kMaxBatchNotes + 1);
  }));
  return response;
}

absl::Status SessionRecords::Drop(const std::string& tenant,
                                  const v1::DropSessionRequest& request) {
  ASSIGN_OR_RETURN(const NoteName name, NameOfSession(tenant, request.user(), request.id()));
  v1::NoteEvent event;
  event.set_kind(v1::NoteEvent::KIND_SESSION_DROPPED);
  event.set_tenant(tenant);
  *event.mutable_owner() = name.owner;
  event.set_id(name.id);
  event.set_corrector(request.corrector());
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf({name.key()})));
  return transaction->Commit({.sessions = {{name}}, .events = {event}});
}

absl::Status SessionRecords::Erase(const OwnerName& owner) {
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(~Stripes()));
  Changes changes;
  RETURN_IF_ERROR(
      transaction->ListSessions({owner.tenant, owner.owner}, [&](const v1::SessionRecord& record) {
        changes.sessions.push_back({{owner.tenant, owner.owner, record.session().id()}});
        return true;
      }));
  return transaction->Commit(changes);
}

}  // namespace memshift
