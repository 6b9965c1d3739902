#include "services/memory_store/memory_service.h"

#include "base/status.h"
#include "proto/limits.h"

namespace memshift {

grpc::Status MemoryService::PutMemory(grpc::ServerContext* context,
                                      const v1::PutMemoryRequest* request,
                                      v1::PutMemoryResponse* response) {
  return metrics_.Run(
      "PutMemory", Access::kWrite, *context, [&](const Pass& pass, const Interrupt& interrupt) {
        WriteTerms terms{.request_id = request->request_id(),
                         .if_absent = request->if_absent(),
                         .quota_bytes = pass.quota_bytes};
        if (request->has_if_etag()) terms.if_etag = request->if_etag();
        ASSIGN_OR_RETURN(auto results, notes_.Put(pass.tenant, {request->memory()},
                                                  !request->skip_encoding(), interrupt, terms));
        ASSIGN_OR_RETURN(*response, std::move(results.front()));
        return absl::OkStatus();
      });
}

grpc::Status MemoryService::BatchPutMemories(grpc::ServerContext* context,
                                             const v1::BatchPutMemoriesRequest* request,
                                             v1::BatchPutMemoriesResponse* response) {
  return metrics_.Run(
      "BatchPutMemories", Access::kWrite, *context,
      [&](const Pass& pass, const Interrupt& interrupt) {
        if (request->memories_size() > kMaxBatchNotes) {
          return InvalidArgument("the batch has {} notes; the limit is {}",
                                 request->memories_size(), kMaxBatchNotes);
        }
        ASSIGN_OR_RETURN(
            const auto results,
            notes_.Put(pass.tenant, {request->memories().begin(), request->memories().end()},
                       !request->skip_encoding(), interrupt,
                       {.request_id = request->request_id(), .quota_bytes = pass.quota_bytes}));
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
  return metrics_.Run("GetMemory", Access::kRead, *context,
                      [&](const Pass& pass, const Interrupt&) {
                        ASSIGN_OR_RETURN(*response->mutable_memory(),
                                         notes_.Get(pass.tenant, request->owner(), request->id()));
                        return absl::OkStatus();
                      });
}

grpc::Status MemoryService::BatchGetMemories(grpc::ServerContext* context,
                                             const v1::BatchGetMemoriesRequest* request,
                                             v1::BatchGetMemoriesResponse* response) {
  return metrics_.Run("BatchGetMemories", Access::kRead, *context,
                      [&](const Pass& pass, const Interrupt&) {
                        ASSIGN_OR_RETURN(*response, notes_.BatchGet(pass.tenant, *request));
                        return absl::OkStatus();
                      });
}

grpc::Status MemoryService::ListMemories(grpc::ServerContext* context,
                                         const v1::ListMemoriesRequest* request,
                                         v1::ListMemoriesResponse* response) {
  return metrics_.Run("ListMemories", Access::kRead, *context,
                      [&](const Pass& pass, const Interrupt&) {
                        ASSIGN_OR_RETURN(*response, notes_.List(pass.tenant, *request));
                        return absl::OkStatus();
                      });
}

grpc::Status MemoryService::DeleteMemory(grpc::ServerContext* context,
                                         const v1::DeleteMemoryRequest* request,
                                         v1::DeleteMemoryResponse* /*response*/) {
  return metrics_.Run(
      "DeleteMemory", Access::kWrite, *context, [&](const Pass& pass, const Interrupt& interrupt) {
        WriteTerms terms{request->request_id()};
        if (request->has_if_etag()) terms.if_etag = request->if_etag();
        return notes_.Delete(pass.tenant, request->owner(), request->id(), interrupt, terms);
      });
}

grpc::Status MemoryService::SearchMemories(grpc::ServerContext* context,
                                           const v1::SearchMemoriesRequest* request,
                                           v1::SearchMemoriesResponse* response) {
  return metrics_.Run(
      "SearchMemories", Access::kRead, *context, [&](const Pass& pass, const Interrupt& interrupt) {
        ASSIGN_OR_RETURN(*response, notes_.Search(pass.tenant, *request, interrupt));
        return absl::OkStatus();
      });
}

grpc::Status MemoryService::GetUsage(grpc::ServerContext* context,
                                     const v1::GetUsageRequest* request,
                                     v1::GetUsageResponse* response) {
  return metrics_.Run("GetUsage", Access::kRead, *context, [&](const Pass& pass, const Interrupt&) {
    ASSIGN_OR_RETURN(*response, notes_.Usage(pass.tenant, request->owner()));
    return absl::OkStatus();
  });
}

grpc::Status MemoryService::EraseOwner(grpc::ServerContext* context,
                                       const v1::EraseOwnerRequest* request,
                                       v1::EraseOwnerResponse* response) {
  return metrics_.Run(
      "EraseOwner", Access::kWrite, *context, [&](const Pass& pass, const Interrupt& interrupt) {
        ASSIGN_OR_RETURN(*response, upkeep_.Erase(pass.tenant, request->owner(), interrupt));
        return absl::OkStatus();
      });
}

grpc::Status MemoryService::SetEncodingContext(grpc::ServerContext* context,
                                               const v1::SetEncodingContextRequest* request,
                                               v1::SetEncodingContextResponse* /*response*/) {
  return metrics_.Run("SetEncodingContext", Access::kWrite, *context,
                      [&](const Pass& pass, const Interrupt&) {
                        return notes_.SetEncodingContext(pass.tenant, request->text());
                      });
}

grpc::Status MemoryService::GetEncodingContext(grpc::ServerContext* context,
                                               const v1::GetEncodingContextRequest* /*request*/,
                                               v1::GetEncodingContextResponse* response) {
  return metrics_.Run(
      "GetEncodingContext", Access::kRead, *context, [&](const Pass& pass, const Interrupt&) {
        ASSIGN_OR_RETURN(*response->mutable_text(), notes_.EncodingContext(pass.tenant));
        return absl::OkStatus();
      });
}

}  // namespace memshift
