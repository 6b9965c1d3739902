#include "services/memory_store/chunk_service.h"

#include <algorithm>
#include <chrono>

#include "base/secret.h"
#include "base/status.h"
#include "services/common/durations.h"
#include "services/memory_store/keys.h"

namespace memshift {
namespace {

template <typename Message>
absl::Status Send(grpc::ServerWriter<Message>& stream, const Message& message) {
  return stream.Write(message) ? absl::OkStatus() : Cancelled("the stream was closed");
}

}  // namespace

absl::StatusOr<ChunkStore*> ChunkService::StoreOf(const std::string& tenant,
                                                  const v1::ChunkName& name) {
  RETURN_IF_ERROR(check_current_());
  return name.session().empty() ? &chunks_ : pages_.Use(tenant, name);
}

absl::Status ChunkService::CheckWriter(const std::string& cursor, const std::string& tenant,
                                       const v1::Owner& owner) const {
  RETURN_IF_ERROR(check_current_());
  return watchers_.IsBehind(cursor, tenant, owner) ? Aborted("the owner has been erased")
                                                   : absl::OkStatus();
}

grpc::Status ChunkService::WriteChunk(grpc::ServerContext* context,
                                      grpc::ServerReader<v1::WriteChunkRequest>* stream,
                                      v1::WriteChunkResponse* /*response*/) {
  return metrics_.Run(
      "WriteChunk", Access::kService, *context, [&](const Pass& pass, const Interrupt& interrupt) {
        v1::WriteChunkRequest request;
        if (!stream->Read(&request) || !request.has_header()) {
          RETURN_IF_ERROR(interrupt());
          return InvalidArgument("the stream must start with a header");
        }
        ASSIGN_OR_RETURN(ChunkStore* const store, StoreOf(pass.tenant, request.header().name()));
        ASSIGN_OR_RETURN(ChunkStore::Draft draft, store->Begin(pass.tenant, request.header()));
        // After the draft exists, so that an erasure either refuses it here or waits for it.
        RETURN_IF_ERROR(
            CheckWriter(request.header().cursor(), pass.tenant, request.header().name().owner()));
        while (stream->Read(&request)) {
          if (!request.has_part()) return InvalidArgument("only parts may follow the header");
          RETURN_IF_ERROR(store->Append(draft, request.part(), interrupt));
        }
        RETURN_IF_ERROR(interrupt());
        return store->Commit(std::move(draft));
      });
}

grpc::Status ChunkService::ReadChunks(grpc::ServerContext* context,
                                      const v1::ReadChunksRequest* request,
                                      grpc::ServerWriter<v1::ReadChunksResponse>* stream) {
  return metrics_.Run(
      "ReadChunks", Access::kService, *context, [&](const Pass& pass, const Interrupt&) {
        if (request->chunks().empty()) return absl::OkStatus();
        ASSIGN_OR_RETURN(ChunkStore* const store, StoreOf(pass.tenant, request->chunks(0)));
        ASSIGN_OR_RETURN(auto chunks, store->Find(pass.tenant, *request));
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
            RETURN_IF_ERROR(Send(*stream, message));
          }
        }
        return absl::OkStatus();
      });
}

grpc::Status ChunkService::DropPages(grpc::ServerContext* context,
                                     const v1::DropPagesRequest* request,
                                     v1::DropPagesResponse* /*response*/) {
  return metrics_.Run(
      "DropPages", Access::kService, *context,
      [&](const Pass& pass, const Interrupt&) { return pages_.Drop(pass.tenant, *request); });
}

grpc::Status ChunkService::Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                                 grpc::ServerWriter<v1::WatchResponse>* stream) {
  std::unique_lock lock(mutex_);
  watches_.insert(context);
  lock.unlock();
  grpc::Status status = metrics_.Run("Watch", Access::kService, *context,
                                     [&](const Pass&, const Interrupt& interrupt) {
                                       return Follow(*request, *stream, interrupt);
                                     });
  lock.lock();
  watches_.erase(context);
  watch_ended_.notify_all();
  return status;
}

absl::Status ChunkService::Follow(const v1::WatchRequest& request,
                                  grpc::ServerWriter<v1::WatchResponse>& stream,
                                  const Interrupt& interrupt) {
  using Clock = std::chrono::steady_clock;
  constexpr absl::Duration kPoll = absl::Milliseconds(100);  // A handler is not woken by a cancel.
  if (request.watcher().size() > kMaxNameBytes)
    return InvalidArgument("the watcher's id is too long");
  const std::string watcher = request.watcher().empty() ? NewSecret() : request.watcher();
  std::string cursor = request.cursor();
  v1::WatchResponse heartbeat;
  *heartbeat.mutable_heartbeat()->mutable_lease() = ToProto(watchers_.lease());

  bool first = !request.unconfirmed();
  const Clock::time_point start = Clock::now();
  for (Clock::time_point due = start;;) {
    RETURN_IF_ERROR(interrupt());
    const absl::Duration patience = std::min(absl::FromChrono(due - Clock::now()), kPoll);
    // Before the read, so that an erasure that the heartbeat does not follow waits for its lease.
    *heartbeat.mutable_heartbeat()->mutable_granted_after() =
        ToProto(absl::FromChrono(Clock::now() - start));
    watchers_.Renew(watcher);
    ASSIGN_OR_RETURN(ChangeLog::Batch batch, changes_.Read(cursor, patience));
    // It has applied all before its cursor, or holds nothing from then.
    if (std::exchange(first, false))
      watchers_.Confirm(watcher, cursor.empty() ? batch.cursor : cursor);
    const Clock::time_point read_at = Clock::now();
    for (const v1::WatchResponse& message : batch.messages) {
      if (request.only_erasures() && message.has_event() &&
          message.event().kind() != v1::NoteEvent::KIND_ERASED)
        continue;
      RETURN_IF_ERROR(Send(stream, message));
    }
    cursor = std::move(batch.cursor);
    if (batch.complete && read_at >= due) {
      heartbeat.set_cursor(cursor);
      if (check_current_().ok()) RETURN_IF_ERROR(Send(stream, heartbeat));
      due = read_at + absl::ToChronoNanoseconds(watchers_.lease() / 4);
    }
  }
}

grpc::Status ChunkService::ConfirmErasure(grpc::ServerContext* context,
                                          const v1::ConfirmErasureRequest* request,
                                          v1::ConfirmErasureResponse* /*response*/) {
  return metrics_.Run("ConfirmErasure", Access::kService, *context,
                      [&](const Pass&, const Interrupt&) {
                        watchers_.Confirm(request->watcher(), request->cursor());
                        return absl::OkStatus();
                      });
}

grpc::Status ChunkService::ListHotNotes(grpc::ServerContext* context,
                                        const v1::ListHotNotesRequest* /*request*/,
                                        v1::ListHotNotesResponse* response) {
  return metrics_.Run("ListHotNotes", Access::kService, *context,
                      [&](const Pass&, const Interrupt&) {
                        for (const std::string& key : chunks_.HotNotes(kMaxBatchNotes)) {
                          const std::optional<NoteName> name = ParseNoteKey(key);
                          if (!name) continue;
                          v1::NoteEvent& note = *response->add_notes();
                          note.set_kind(v1::NoteEvent::KIND_CREATED);
                          note.set_tenant(name->tenant);
                          *note.mutable_owner() = name->owner;
                          note.set_id(name->id);
                        }
                        return absl::OkStatus();
                      });
}

grpc::Status ChunkService::Identify(grpc::ServerContext* context,
                                    const v1::IdentifyRequest* /*request*/,
                                    v1::IdentifyResponse* response) {
  return metrics_.Run("Identify", Access::kService, *context, [&](const Pass&, const Interrupt&) {
    *response = identity_;
    return check_current_();
  });
}

grpc::Status ChunkService::WriteSession(grpc::ServerContext* context,
                                        const v1::WriteSessionRequest* request,
                                        v1::WriteSessionResponse* /*response*/) {
  return metrics_.Run("WriteSession", Access::kService, *context,
                      [&](const Pass& pass, const Interrupt&) {
                        return sessions_.Write(pass.tenant, request->record(), [&] {
                          return CheckWriter(request->cursor(), pass.tenant,
                                             OwnerOfSession(request->record().session().user()));
                        });
                      });
}

grpc::Status ChunkService::ReadSessions(grpc::ServerContext* context,
                                        const v1::ReadSessionsRequest* request,
                                        v1::ReadSessionsResponse* response) {
  return metrics_.Run("ReadSessions", Access::kService, *context,
                      [&](const Pass& pass, const Interrupt&) {
                        ASSIGN_OR_RETURN(*response, sessions_.Read(pass.tenant, *request));
                        return absl::OkStatus();
                      });
}

grpc::Status ChunkService::DropSession(grpc::ServerContext* context,
                                       const v1::DropSessionRequest* request,
                                       v1::DropSessionResponse* /*response*/) {
  return metrics_.Run(
      "DropSession", Access::kService, *context,
      [&](const Pass& pass, const Interrupt&) { return sessions_.Drop(pass.tenant, *request); });
}

void ChunkService::EndWatches() {
  watchers_.Close();
  changes_.Close();
  // A watcher that has stopped reading leaves its handler blocked in a write.
  std::unique_lock lock(mutex_);
  watch_ended_.wait_for(lock, std::chrono::seconds(1), [this] { return watches_.empty(); });
  for (grpc::ServerContext* watch : watches_) watch->TryCancel();
}

}  // namespace memshift
