#include "services/memory_store/memory_service.h"

#include "base/status.h"
#include "proto/limits.h"
#include "services/common/tenant.h"

namespace memshift {

grpc::Status MemoryService::PutMemory(grpc::ServerContext* context,
                                      const v1::PutMemoryRequest* request,
                                      v1::PutMemoryResponse* response) {
  return metrics_.Run("PutMemory", *context, [&](const Interrupt& interrupt) {
    WriteTerms terms{.request_id = request->request_id(), .if_absent = request->if_absent()};
    if (request->has_if_etag()) terms.if_etag = request->if_etag();
    ASSIGN_OR_RETURN(auto results, notes_.Put(DefaultTenant(), {request->memory()},
                                              !request->skip_encoding(), interrupt, terms));
    ASSIGN_OR_RETURN(*response, std::move(results.front()));
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::BatchPutMemories(grpc::ServerContext* context,
                                             const v1::BatchPutMemoriesRequest* request,
                                             v1::BatchPutMemoriesResponse* response) {
  return metrics_.Run("BatchPutMemories", *context, [&](const Interrupt& interrupt) {
    if (request->memories_size() > kMaxBatchNotes) {
      return InvalidArgument("the batch has {} notes; the limit is {}", request->memories_size(),
                             kMaxBatchNotes);
    }
    ASSIGN_OR_RETURN(
        const auto results,
        notes_.Put(DefaultTenant(), {request->memories().begin(), request->memories().end()},
                   !request->skip_encoding(), interrupt, {request->request_id()}));
    for (const auto& put : results) {
      v1::BatchPutMemoriesResponse::Result& result = *response->add_results();
      result.set_error_code(put.status().raw_code());
      result.set_error_message(Message(put.status()));
      if (!put.ok()) continue;
      result.set_id(put->memory().id());
      result.set_etag(put->memory().etag());
      result.set_outcome(put->outcome());
    }
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::GetMemory(grpc::ServerContext* context,
                                      const v1::GetMemoryRequest* request,
                                      v1::GetMemoryResponse* response) {
  return metrics_.Run("GetMemory", *context, [&](const Interrupt&) {
    ASSIGN_OR_RETURN(*response->mutable_memory(),
                     notes_.Get(DefaultTenant(), request->owner(), request->id()));
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::BatchGetMemories(grpc::ServerContext* context,
                                             const v1::BatchGetMemoriesRequest* request,
                                             v1::BatchGetMemoriesResponse* response) {
  return metrics_.Run("BatchGetMemories", *context, [&](const Interrupt&) {
    ASSIGN_OR_RETURN(*response, notes_.BatchGet(DefaultTenant(), *request));
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::ListMemories(grpc::ServerContext* context,
                                         const v1::ListMemoriesRequest* request,
                                         v1::ListMemoriesResponse* response) {
  return metrics_.Run("ListMemories", *context, [&](const Interrupt&) {
    ASSIGN_OR_RETURN(*response, notes_.List(DefaultTenant(), *request));
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::DeleteMemory(grpc::ServerContext* context,
                                         const v1::DeleteMemoryRequest* request,
                                         v1::DeleteMemoryResponse* /*response*/) {
  return metrics_.Run("DeleteMemory", *context, [&](const Interrupt& interrupt) {
    WriteTerms terms{request->request_id()};
    if (request->has_if_etag()) terms.if_etag = request->if_etag();
    return notes_.Delete(DefaultTenant(), request->owner(), request->id(), interrupt, terms);
  });
}

grpc::Status MemoryService::SearchMemories(grpc::ServerContext* context,
                                           const v1::SearchMemoriesRequest* request,
                                           v1::SearchMemoriesResponse* response) {
  return metrics_.Run("SearchMemories", *context, [&](const Interrupt& interrupt) {
    ASSIGN_OR_RETURN(*response, notes_.Search(DefaultTenant(), *request, interrupt));
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::GetUsage(grpc::ServerContext* context,
                                     const v1::GetUsageRequest* request,
                                     v1::GetUsageResponse* response) {
  return metrics_.Run("GetUsage", *context, [&](const Interrupt&) {
    ASSIGN_OR_RETURN(*response, notes_.Usage(DefaultTenant(), request->owner()));
    return absl::OkStatus();
  });
}

}  // namespace memshift
