#include "client/cpp/memory_client.h"

#include <utf8proc.h>

#include <iterator>

#include "base/status.h"
#include "proto/limits.h"

namespace memshift {

// A server cannot parse a request with other bytes in a string, and so cannot say what is wrong.
absl::Status MemoryClient::CheckUtf8(const google::protobuf::Message& message) {
  const auto& reader = *message.GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reader.ListFields(message, &fields);
  for (const auto* field : fields) {
    if (field->type() == field->TYPE_STRING && !field->is_repeated()) {
      const std::string text = reader.GetString(message, field);
      if (utf8proc_decompose(reinterpret_cast<const uint8_t*>(text.data()), text.size(), nullptr, 0,
                             UTF8PROC_STABLE) < 0)
        return InvalidArgument("the {} is not valid UTF-8", field->name());
    } else if (field->type() == field->TYPE_MESSAGE && field->is_repeated()) {
      for (int i = 0; i < reader.FieldSize(message, field); ++i)
        RETURN_IF_ERROR(CheckUtf8(reader.GetRepeatedMessage(message, field, i)));
    } else if (field->type() == field->TYPE_MESSAGE) {
      RETURN_IF_ERROR(CheckUtf8(reader.GetMessage(message, field)));
    }
  }
  return absl::OkStatus();
}

v1::Owner UserOwner(const std::string& user) {
  v1::Owner owner;
  owner.set_user(user);
  return owner;
}

v1::Owner SpaceOwner(const std::string& space) {
  v1::Owner owner;
  owner.set_space(space);
  return owner;
}

absl::StatusOr<v1::PutMemoryResponse> MemoryClient::Put(const v1::Memory& memory,
                                                        bool skip_encoding) const {
  v1::PutMemoryRequest request;
  *request.mutable_memory() = memory;
  request.set_skip_encoding(skip_encoding);
  return Put(request);
}

absl::StatusOr<v1::PutMemoryResponse> MemoryClient::Put(const v1::PutMemoryRequest& request) const {
  return Call<v1::PutMemoryResponse>(request);
}

absl::StatusOr<v1::BatchPutMemoriesResponse> MemoryClient::BatchPut(
    const v1::BatchPutMemoriesRequest& request) const {
  return Call<v1::BatchPutMemoriesResponse>(request);
}

absl::StatusOr<v1::Memory> MemoryClient::Get(const v1::Owner& owner, const std::string& id) const {
  v1::GetMemoryRequest request;
  *request.mutable_owner() = owner;
  request.set_id(id);
  ASSIGN_OR_RETURN(auto response, Call<v1::GetMemoryResponse>(request));
  return std::move(*response.mutable_memory());
}

absl::StatusOr<std::vector<v1::Memory>> MemoryClient::BatchGet(
    const std::vector<v1::MemoryName>& names) const {
  v1::BatchGetMemoriesRequest request;
  request.mutable_names()->Add(names.begin(), names.end());
  ASSIGN_OR_RETURN(auto response, Call<v1::BatchGetMemoriesResponse>(request));
  return std::vector<v1::Memory>(std::make_move_iterator(response.mutable_memories()->begin()),
                                 std::make_move_iterator(response.mutable_memories()->end()));
}

absl::StatusOr<v1::ListMemoriesResponse> MemoryClient::List(
    const v1::Owner& owner, int page_size, const std::string& page_token,
    const std::string& metadata_filter) const {
  v1::ListMemoriesRequest request;
  *request.mutable_owner() = owner;
  request.set_page_size(page_size);
  request.set_page_token(page_token);
  request.set_metadata_filter(metadata_filter);
  return Call<v1::ListMemoriesResponse>(request);
}

absl::Status MemoryClient::ForEach(const v1::Owner& owner,
                                   const std::function<absl::Status(const v1::Memory&)>& visit,
                                   const std::string& metadata_filter) const {
  std::string token;
  do {
    ASSIGN_OR_RETURN(const auto page, List(owner, kMaxBatchNotes, token, metadata_filter));
    for (const v1::Memory& memory : page.memories()) RETURN_IF_ERROR(visit(memory));
    token = page.next_page_token();
  } while (!token.empty());
  return absl::OkStatus();
}

absl::Status MemoryClient::Delete(const v1::Owner& owner, const std::string& id) const {
  v1::DeleteMemoryRequest request;
  *request.mutable_owner() = owner;
  request.set_id(id);
  return Delete(request);
}

absl::Status MemoryClient::Delete(const v1::DeleteMemoryRequest& request) const {
  return Call<v1::DeleteMemoryResponse>(request).status();
}

absl::StatusOr<v1::SearchMemoriesResponse> MemoryClient::Search(
    const v1::Owner& owner, const std::string& query, int limit,
    const std::string& metadata_filter) const {
  v1::SearchMemoriesRequest request;
  *request.mutable_owner() = owner;
  request.set_query(query);
  request.set_limit(limit);
  request.set_metadata_filter(metadata_filter);
  return Call<v1::SearchMemoriesResponse>(request);
}

absl::StatusOr<v1::GetUsageResponse> MemoryClient::Usage(const v1::Owner& owner) const {
  v1::GetUsageRequest request;
  *request.mutable_owner() = owner;
  return Call<v1::GetUsageResponse>(request);
}

absl::StatusOr<v1::EraseOwnerResponse> MemoryClient::Erase(const v1::Owner& owner) const {
  v1::EraseOwnerRequest request;
  *request.mutable_owner() = owner;
  return Call<v1::EraseOwnerResponse>(request);
}

absl::Status MemoryClient::SetEncodingContext(const std::string& text) const {
  v1::SetEncodingContextRequest request;
  request.set_text(text);
  return Call<v1::SetEncodingContextResponse>(request).status();
}

absl::StatusOr<std::string> MemoryClient::EncodingContext() const {
  ASSIGN_OR_RETURN(const auto response,
                   Call<v1::GetEncodingContextResponse>(v1::GetEncodingContextRequest()));
  return response.text();
}

}  // namespace memshift
