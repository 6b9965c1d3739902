#pragma once

#include "memshift/v1/memory.grpc.pb.h"
#include "services/memory_store/note_store.h"
#include "services/memory_store/store_metrics.h"
#include "services/memory_store/upkeep.h"

namespace memshift {

// The gRPC edge of NoteStore.
class MemoryService final : public v1::MemoryService::Service {
 public:
  MemoryService(NoteStore& notes, Upkeep& upkeep, StoreMetrics& metrics)
      : notes_(notes), upkeep_(upkeep), metrics_(metrics) {}

  grpc::Status PutMemory(grpc::ServerContext* context, const v1::PutMemoryRequest* request,
                         v1::PutMemoryResponse* response) override;
  grpc::Status BatchPutMemories(grpc::ServerContext* context,
                                const v1::BatchPutMemoriesRequest* request,
                                v1::BatchPutMemoriesResponse* response) override;
  grpc::Status GetMemory(grpc::ServerContext* context, const v1::GetMemoryRequest* request,
                         v1::GetMemoryResponse* response) override;
  grpc::Status BatchGetMemories(grpc::ServerContext* context,
                                const v1::BatchGetMemoriesRequest* request,
                                v1::BatchGetMemoriesResponse* response) override;
  grpc::Status ListMemories(grpc::ServerContext* context, const v1::ListMemoriesRequest* request,
                            v1::ListMemoriesResponse* response) override;
  grpc::Status DeleteMemory(grpc::ServerContext* context, const v1::DeleteMemoryRequest* request,
                            v1::DeleteMemoryResponse* response) override;
  grpc::Status SearchMemories(grpc::ServerContext* context,
                              const v1::SearchMemoriesRequest* request,
                              v1::SearchMemoriesResponse* response) override;
  grpc::Status GetUsage(grpc::ServerContext* context, const v1::GetUsageRequest* request,
                        v1::GetUsageResponse* response) override;
  grpc::Status EraseOwner(grpc::ServerContext* context, const v1::EraseOwnerRequest* request,
                          v1::EraseOwnerResponse* response) override;

  grpc::Status SetEncodingContext(grpc::ServerContext* context,
                                  const v1::SetEncodingContextRequest* request,
                                  v1::SetEncodingContextResponse* response) override;
  grpc::Status GetEncodingContext(grpc::ServerContext* context,
                                  const v1::GetEncodingContextRequest* request,
                                  v1::GetEncodingContextResponse* response) override;

 private:
  NoteStore& notes_;
  Upkeep& upkeep_;
  StoreMetrics& metrics_;
};

}  // namespace memshift
