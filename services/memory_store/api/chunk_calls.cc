// The calls of ChunkService.
#include <chrono>

#include "base/secret.h"
#include "services/common/durations.h"
#include "services/memory_store/api/local_store.h"

namespace memshift {

void LocalStore::AddChunkCalls() {
  On([this](const Caller& caller, const v1::DropPagesRequest& request, v1::DropPagesResponse&) {
    return parts_.pages.Drop(caller.tenant, request);
  });
  On([this](const Caller&, const v1::ConfirmErasureRequest& request, v1::ConfirmErasureResponse&) {
    parts_.watchers.Confirm(request.watcher(), request.cursor());
    return absl::OkStatus();
  });
  On([this](const Caller&, const v1::ListHotNotesRequest&, v1::ListHotNotesResponse& response) {
    for (const std::string& key : parts_.chunks.HotNotes(kMaxBatchNotes)) {
      const std::optional<NoteName> name = ParseNoteKey(key);
      if (!name) continue;
      v1::NoteEvent& note = *response.add_notes();
      note.set_kind(v1::NoteEvent::KIND_CREATED);
      note.set_tenant(name->tenant);
      *note.mutable_owner() = name->owner;
      note.set_id(name->id);
    }
    return absl::OkStatus();
  });
  On([this](const Caller&, const v1::IdentifyRequest&, v1::IdentifyResponse& response) {
    response = parts_.identity;
    return parts_.check_current();
  });
  On([this](const Caller& caller, const v1::WriteSessionRequest& request,
            v1::WriteSessionResponse&) {
    return parts_.sessions.Write(caller.tenant, request.record(), [&] {
      return CheckWriter(request.cursor(), caller.tenant,
                         OwnerOfSession(request.record().session().user()));
    });
  });
  On([this](const Caller& caller, const v1::ReadSessionsRequest& request,
            v1::ReadSessionsResponse& response) {
    ASSIGN_OR_RETURN(response, parts_.sessions.Read(caller.tenant, request));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::DropSessionRequest& request, v1::DropSessionResponse&) {
    return parts_.sessions.Drop(caller.tenant, request);
  });
  On([this](const Caller& caller, const v1::PutResponseRequest& request, v1::PutResponseResponse&) {
    return parts_.responses.Put(caller.tenant, request);
  });
  On([this](const Caller& caller, const v1::GetResponseRequest& request,
            v1::GetResponseResponse& response) {
    RETURN_IF_ERROR(parts_.check_current());
    ASSIGN_OR_RETURN(*response.mutable_response(),
                     parts_.responses.Get(caller.tenant, request.id()));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::DeleteResponseRequest& request,
            v1::DeleteResponseResponse&) {
    return parts_.responses.Delete(caller.tenant, request.id());
  });
}

absl::StatusOr<ChunkStore*> LocalStore::StoreOf(const std::string& tenant,
                                                const v1::ChunkName& name) const {
  RETURN_IF_ERROR(parts_.check_current());
  return name.session().empty() ? &parts_.chunks : parts_.pages.Use(tenant, name);
}

absl::Status LocalStore::CheckWriter(const std::string& cursor, const std::string& tenant,
                                     const v1::Owner& owner) const {
  RETURN_IF_ERROR(parts_.check_current());
  return parts_.watchers.IsBehind(cursor, tenant, owner) ? Aborted("the owner has been erased")
                                                         : absl::OkStatus();
}

absl::Status LocalStore::WriteChunk(const Caller& caller, const Source& next) {
  return parts_.metrics.Run("WriteChunk", caller, [&] {
    v1::WriteChunkRequest request;
    if (!next(request) || !request.has_header()) {
      RETURN_IF_ERROR(caller.interrupt());
      return InvalidArgument("the stream must start with a header");
    }
    const v1::ChunkHeader header = request.header();
    ASSIGN_OR_RETURN(ChunkStore* const store, StoreOf(caller.tenant, header.name()));
    ASSIGN_OR_RETURN(ChunkStore::Draft draft, store->Begin(caller.tenant, header));
    // After the draft exists, so that an erasure either refuses it here or waits for it.
    RETURN_IF_ERROR(CheckWriter(header.cursor(), caller.tenant, header.name().owner()));
    while (next(request)) {
      if (!request.has_part()) return InvalidArgument("only parts may follow the header");
      RETURN_IF_ERROR(store->Append(draft, request.part(), caller.interrupt));
    }
    RETURN_IF_ERROR(caller.interrupt());
    if (header.name().session().empty()) return store->Commit(std::move(draft));
    // Again after the commit, so that either this sees a change, or its drop sees the page.
    RETURN_IF_ERROR(SessionPages::CheckUnchanged(parts_.changes, caller.tenant, header));
    RETURN_IF_ERROR(store->Commit(std::move(draft)));
    absl::Status status = SessionPages::CheckUnchanged(parts_.changes, caller.tenant, header);
    if (!status.ok()) status.Update(store->Drop(caller.tenant, header.name()));
    return status;
  });
}

absl::Status LocalStore::ReadChunks(const Caller& caller, const v1::ReadChunksRequest& request,
                                    const Sink<v1::ReadChunksResponse>& take) {
  return parts_.metrics.Run("ReadChunks", caller, [&] {
    if (request.chunks().empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(ChunkStore* const store, StoreOf(caller.tenant, request.chunks(0)));
    ASSIGN_OR_RETURN(auto chunks, store->Find(caller.tenant, request));
    v1::ReadChunksResponse message;  // Reused, with its buffer.
    for (int part = 0, more = true; more; ++part) {
      more = false;
      for (size_t i = 0; i < chunks.size(); ++i) {
        ChunkStore::Handle& chunk = chunks[i];
        if (!chunk && part > 0) continue;
        const bool read = chunk && store->ReadPart(chunk, part, *message.mutable_part());
        if (!read) message.set_fault(chunk ? v1::CHUNK_FAULT_DAMAGED : v1::CHUNK_FAULT_MISSING);
        message.set_chunk_index(i);
        message.set_part_index(part);
        message.set_part_count(read ? chunk->part_count : 0);
        if (part + 1 < message.part_count()) {
          more = true;
        } else {
          chunk.reset();
        }
        RETURN_IF_ERROR(take(message));
      }
    }
    return absl::OkStatus();
  });
}

absl::Status LocalStore::Watch(const Caller& caller, const v1::WatchRequest& request,
                               const Sink<v1::WatchResponse>& take) {
  return parts_.metrics.Run("Watch", caller, [&] { return Follow(caller, request, take); });
}

absl::Status LocalStore::Follow(const Caller& caller, const v1::WatchRequest& request,
                                const Sink<v1::WatchResponse>& take) const {
  using Clock = std::chrono::steady_clock;
  constexpr absl::Duration kPoll = absl::Milliseconds(100);  // A handler is not woken by a cancel.
  if (request.watcher().size() > kMaxNameBytes)
    return InvalidArgument("the watcher's id is too long");
  const std::string watcher = request.watcher().empty() ? NewSecret() : request.watcher();
  std::string cursor = request.cursor();
  v1::WatchResponse heartbeat;
  *heartbeat.mutable_heartbeat()->mutable_lease() = ToProto(parts_.watchers.lease());

  bool first = !request.unconfirmed();
  const Clock::time_point start = Clock::now();
  for (Clock::time_point due = start;;) {
    RETURN_IF_ERROR(caller.interrupt());
    const absl::Duration patience = std::min(absl::FromChrono(due - Clock::now()), kPoll);
    // Before the read, so that an erasure that the heartbeat does not follow waits for its lease.
    *heartbeat.mutable_heartbeat()->mutable_granted_after() =
        ToProto(absl::FromChrono(Clock::now() - start));
    parts_.watchers.Renew(watcher);
    ASSIGN_OR_RETURN(ChangeLog::Batch batch, parts_.changes.Read(cursor, patience));
    // It has applied all before its cursor, or holds nothing from then.
    if (std::exchange(first, false))
      parts_.watchers.Confirm(watcher, cursor.empty() ? batch.cursor : cursor);
    const Clock::time_point read_at = Clock::now();
    for (v1::WatchResponse& message : batch.messages) {
      if (request.only_erasures() && message.has_event() &&
          message.event().kind() != v1::NoteEvent::KIND_ERASED)
        continue;
      RETURN_IF_ERROR(take(message));
    }
    cursor = std::move(batch.cursor);
    if (batch.complete && read_at >= due) {
      heartbeat.set_cursor(cursor);
      if (parts_.check_current().ok()) RETURN_IF_ERROR(take(heartbeat));
      due = read_at + absl::ToChronoNanoseconds(parts_.watchers.lease() / 4);
    }
  }
}

}  // namespace memshift
