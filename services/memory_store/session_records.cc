#include "services/memory_store/session_records.h"

#include "absl/time/clock.h"
#include "proto/limits.h"
#include "services/memory_store/bytes.h"
#include "services/memory_store/note_batch.h"

namespace memshift {
namespace {

constexpr uint8_t kSessionVersion = 1;

absl::StatusOr<std::string> SessionKeyOf(const std::string& tenant, const std::string& user,
                                         const std::string& id) {
  if (std::max(user.size(), id.size()) > kMaxNameBytes) {
    return InvalidArgument("a user and a session's id have at most {} bytes", kMaxNameBytes);
  }
  return SessionRecordKey(OwnerPrefix(tenant, OwnerOfSession(user)), id);
}

absl::StatusOr<v1::SessionRecord> DecodeSession(std::string_view value) {
  ByteReader reader(value);
  RETURN_IF_ERROR(CheckVersion("a stored session", reader.Integer<uint8_t>(), kSessionVersion));
  v1::SessionRecord record;
  if (record.ParseFromArray(reader.rest().data(), reader.rest().size())) return record;
  return DataLoss("a stored session is damaged");
}

std::string SessionExpiryKey(const v1::SessionRecord& record, const std::string& key) {
  return ExpiryKey(record.session().expire_time().seconds() + 1, key);
}

absl::Status RemoveSession(const std::string& key, std::string_view value,
                           rocksdb::WriteBatch& batch) {
  ASSIGN_OR_RETURN(const v1::SessionRecord record, DecodeSession(value));
  RETURN_IF_ERROR(FromRocks(batch.Delete(SessionExpiryKey(record, key))));
  return FromRocks(batch.Delete(key));
}

}  // namespace

absl::Status SessionRecords::Write(const std::string& tenant, const v1::SessionRecord& record,
                                   absl::FunctionRef<absl::Status()> may_write) {
  ASSIGN_OR_RETURN(const std::string key,
                   SessionKeyOf(tenant, record.session().user(), record.session().id()));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf({key})));
  RETURN_IF_ERROR(may_write());
  ASSIGN_OR_RETURN(const auto old, transaction->Get(key));
  rocksdb::WriteBatch batch;
  if (old) RETURN_IF_ERROR(RemoveSession(key, *old, batch));
  RETURN_IF_ERROR(
      FromRocks(batch.Put(key, std::string(1, kSessionVersion) + record.SerializeAsString())));
  RETURN_IF_ERROR(FromRocks(batch.Put(SessionExpiryKey(record, key), "")));
  return transaction->Commit(batch, {});
}

absl::StatusOr<v1::ReadSessionsResponse> SessionRecords::Read(
    const std::string& tenant, const v1::ReadSessionsRequest& request) const {
  ASSIGN_OR_RETURN(const std::string prefix, SessionKeyOf(tenant, request.user(), ""));
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  v1::ReadSessionsResponse response;
  const auto add = [&](std::string_view, std::string_view value) -> absl::StatusOr<bool> {
    ASSIGN_OR_RETURN(v1::SessionRecord record, DecodeSession(value));
    if (record.corrector() == request.corrector() || record.session().expire_time().seconds() < now)
      return true;
    if (request.count() > 1) record.mutable_session()->clear_messages();
    *response.add_sessions() = record.session();
    return response.sessions_size() < std::min<int>(request.count(), kMaxBatchNotes + 1);
  };
  RETURN_IF_ERROR(records_.Scan(prefix, request.first_id(), add));
  return response;
}

absl::Status SessionRecords::Drop(const std::string& tenant,
                                  const v1::DropSessionRequest& request) {
  ASSIGN_OR_RETURN(const std::string key, SessionKeyOf(tenant, request.user(), request.id()));
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(StripesOf({key})));
  ASSIGN_OR_RETURN(const auto old, transaction->Get(key));
  rocksdb::WriteBatch batch;
  if (old) RETURN_IF_ERROR(RemoveSession(key, *old, batch));
  v1::NoteEvent event;
  event.set_kind(v1::NoteEvent::KIND_SESSION_DROPPED);
  event.set_tenant(tenant);
  *event.mutable_owner() = OwnerOfSession(request.user());
  event.set_id(request.id());
  event.set_corrector(request.corrector());
  return transaction->Commit(batch, {event});
}

absl::Status SessionRecords::Erase(const std::string& owner_prefix) {
  ASSIGN_OR_RETURN(const auto transaction, records_.Begin(~Stripes()));
  const std::string prefix = SessionRecordKey(owner_prefix, "");
  rocksdb::WriteBatch batch;
  const auto remove = [&](std::string_view id, std::string_view value) -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(RemoveSession(prefix + std::string(id), value, batch));
    return true;
  };
  RETURN_IF_ERROR(transaction->Scan(prefix, "", remove));
  return transaction->Commit(batch, {});
}

}  // namespace memshift
