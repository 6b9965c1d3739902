#pragma once

#include <condition_variable>
#include <mutex>
#include <set>

#include "absl/time/time.h"
#include "memshift/v1/chunk.grpc.pb.h"
#include "services/memory_store/change_log.h"
#include "services/memory_store/chunk_store.h"
#include "services/memory_store/session_pages.h"
#include "services/memory_store/session_records.h"
#include "services/memory_store/store_metrics.h"
#include "services/memory_store/watchers.h"

namespace memshift {

// The gRPC edge of all that correctors ask of a store, but for notes.
class ChunkService final : public v1::ChunkService::Service {
 public:
  // `check_current` fails while the store may have missed an erasure.
  ChunkService(ChunkStore& chunks, SessionPages& pages, ChangeLog& changes, Watchers& watchers,
               SessionRecords sessions, StoreMetrics& metrics, v1::IdentifyResponse identity,
               std::function<absl::Status()> check_current)
      : chunks_(chunks),
        pages_(pages),
        changes_(changes),
        watchers_(watchers),
        sessions_(sessions),
        metrics_(metrics),
        identity_(std::move(identity)),
        check_current_(std::move(check_current)) {}

  grpc::Status WriteChunk(grpc::ServerContext* context,
                          grpc::ServerReader<v1::WriteChunkRequest>* stream,
                          v1::WriteChunkResponse* response) override;
  grpc::Status ReadChunks(grpc::ServerContext* context, const v1::ReadChunksRequest* request,
                          grpc::ServerWriter<v1::ReadChunksResponse>* stream) override;
  grpc::Status DropPages(grpc::ServerContext* context, const v1::DropPagesRequest* request,
                         v1::DropPagesResponse* response) override;
  grpc::Status Watch(grpc::ServerContext* context, const v1::WatchRequest* request,
                     grpc::ServerWriter<v1::WatchResponse>* stream) override;

  grpc::Status ConfirmErasure(grpc::ServerContext* context,
                              const v1::ConfirmErasureRequest* request,
                              v1::ConfirmErasureResponse* response) override;

  grpc::Status ListHotNotes(grpc::ServerContext* context, const v1::ListHotNotesRequest* request,
                            v1::ListHotNotesResponse* response) override;

  grpc::Status Identify(grpc::ServerContext* context, const v1::IdentifyRequest* request,
                        v1::IdentifyResponse* response) override;
  grpc::Status WriteSession(grpc::ServerContext* context, const v1::WriteSessionRequest* request,
                            v1::WriteSessionResponse* response) override;
  grpc::Status ReadSessions(grpc::ServerContext* context, const v1::ReadSessionsRequest* request,
                            v1::ReadSessionsResponse* response) override;
  grpc::Status DropSession(grpc::ServerContext* context, const v1::DropSessionRequest* request,
                           v1::DropSessionResponse* response) override;

  void EndWatches();

 private:
  absl::StatusOr<ChunkStore*> StoreOf(const std::string& tenant, const v1::ChunkName& name);
  absl::Status CheckWriter(const std::string& cursor, const std::string& tenant,
                           const v1::Owner& owner) const;
  absl::Status Follow(const v1::WatchRequest& request,
                      grpc::ServerWriter<v1::WatchResponse>& stream, const Interrupt& interrupt);

  ChunkStore& chunks_;
  SessionPages& pages_;
  ChangeLog& changes_;
  Watchers& watchers_;
  SessionRecords sessions_;
  StoreMetrics& metrics_;
  const v1::IdentifyResponse identity_;
  const std::function<absl::Status()> check_current_;

  std::mutex mutex_;  // Guards watches_.
  std::condition_variable watch_ended_;
  std::set<grpc::ServerContext*> watches_;
};

}  // namespace memshift
