// The calls of MemoryService.
#include "services/memory_store/api/local_store.h"

namespace memshift {

void LocalStore::AddNoteCalls() {
  On([this](const Caller& caller, const v1::PutMemoryRequest& request,
            v1::PutMemoryResponse& response) {
    WriteTerms terms{.request_id = request.request_id(),
                     .if_absent = request.if_absent(),
                     .quota_bytes = caller.quota_bytes};
    if (request.has_if_etag()) terms.if_etag = request.if_etag();
    ASSIGN_OR_RETURN(auto results,
                     parts_.notes.Put(caller.tenant, {request.memory()}, !request.skip_encoding(),
                                      caller.interrupt, terms));
    ASSIGN_OR_RETURN(response, std::move(results.front()));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::BatchPutMemoriesRequest& request,
            v1::BatchPutMemoriesResponse& response) {
    if (request.memories_size() > kMaxBatchNotes) {
      return InvalidArgument("the batch has {} notes; the limit is {}", request.memories_size(),
                             kMaxBatchNotes);
    }
    const WriteTerms terms{.request_id = request.request_id(), .quota_bytes = caller.quota_bytes};
    ASSIGN_OR_RETURN(
        const auto results,
        parts_.notes.Put(caller.tenant, {request.memories().begin(), request.memories().end()},
                         !request.skip_encoding(), caller.interrupt, terms));
    for (const auto& put : results) {
      v1::BatchPutMemoriesResponse::Result& result = *response.add_results();
      result.set_error_code(put.status().raw_code());
      result.set_error_message(std::string(put.status().message()));
      if (!put.ok()) continue;
      result.set_id(put->memory().id());
      result.set_etag(put->memory().etag());
      result.set_outcome(put->outcome());
    }
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::DeleteMemoryRequest& request,
            v1::DeleteMemoryResponse&) {
    WriteTerms terms{request.request_id()};
    if (request.has_if_etag()) terms.if_etag = request.if_etag();
    return parts_.notes.Delete(caller.tenant, request.owner(), request.id(), caller.interrupt,
                               terms);
  });
  On([this](const Caller& caller, const v1::GetMemoryRequest& request,
            v1::GetMemoryResponse& response) {
    ASSIGN_OR_RETURN(*response.mutable_memory(),
                     parts_.notes.Get(caller.tenant, request.owner(), request.id()));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::BatchGetMemoriesRequest& request,
            v1::BatchGetMemoriesResponse& response) {
    ASSIGN_OR_RETURN(response, parts_.notes.BatchGet(caller.tenant, request));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::ListMemoriesRequest& request,
            v1::ListMemoriesResponse& response) {
    ASSIGN_OR_RETURN(response, parts_.notes.List(caller.tenant, request));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::SearchMemoriesRequest& request,
            v1::SearchMemoriesResponse& response) {
    ASSIGN_OR_RETURN(response, parts_.notes.Search(caller.tenant, request, caller.interrupt));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::GetUsageRequest& request,
            v1::GetUsageResponse& response) {
    ASSIGN_OR_RETURN(response, parts_.notes.Usage(caller.tenant, request.owner()));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::EraseOwnerRequest& request,
            v1::EraseOwnerResponse& response) {
    ASSIGN_OR_RETURN(response,
                     parts_.maintenance.Erase(caller.tenant, request.owner(), caller.interrupt));
    return absl::OkStatus();
  });
  On([this](const Caller& caller, const v1::SetEncodingContextRequest& request,
            v1::SetEncodingContextResponse&) {
    return parts_.notes.SetEncodingContext(caller.tenant, request.text());
  });
  On([this](const Caller& caller, const v1::GetEncodingContextRequest&,
            v1::GetEncodingContextResponse& response) {
    ASSIGN_OR_RETURN(*response.mutable_text(), parts_.notes.EncodingContext(caller.tenant));
    return absl::OkStatus();
  });
}

}  // namespace memshift
