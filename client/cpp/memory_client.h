#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"
#include "client/cpp/rpc.h"
#include "memshift/v1/memory.pb.h"

namespace memshift {

v1::Owner UserOwner(const std::string& user);
v1::Owner SpaceOwner(const std::string& space);

// MemoryService, as memory.proto describes it. Threads may share a client, and copies of it share
// one connection.
class MemoryClient {
 public:
  static constexpr absl::Duration kDefaultTimeout = absl::Seconds(30);

  // Each call ends within `timeout`.
  explicit MemoryClient(const Endpoint& server, absl::Duration timeout = kDefaultTimeout)
      : rpc_(server), timeout_(timeout) {}

  absl::StatusOr<v1::PutMemoryResponse> Put(const v1::Memory& memory,
                                            bool skip_encoding = false) const;
  absl::StatusOr<v1::PutMemoryResponse> Put(const v1::PutMemoryRequest& request) const;
  absl::StatusOr<v1::BatchPutMemoriesResponse> BatchPut(
      const v1::BatchPutMemoriesRequest& request) const;
  absl::StatusOr<v1::Memory> Get(const v1::Owner& owner, const std::string& id) const;
  absl::StatusOr<std::vector<v1::Memory>> BatchGet(const std::vector<v1::MemoryName>& names) const;
  absl::StatusOr<v1::ListMemoriesResponse> List(const v1::Owner& owner, int page_size = 0,
                                                const std::string& page_token = "",
                                                const std::string& metadata_filter = "") const;
  // Visits all the owner's notes, a page at a time, until `visit` fails.
  absl::Status ForEach(const v1::Owner& owner,
                       const std::function<absl::Status(const v1::Memory&)>& visit,
                       const std::string& metadata_filter = "") const;
  absl::Status Delete(const v1::Owner& owner, const std::string& id) const;
  absl::Status Delete(const v1::DeleteMemoryRequest& request) const;
  absl::StatusOr<v1::SearchMemoriesResponse> Search(const v1::Owner& owner,
                                                    const std::string& query, int limit = 0,
                                                    const std::string& metadata_filter = "") const;
  absl::Status SetEncodingContext(const std::string& text) const;
  absl::StatusOr<std::string> EncodingContext() const;
  // It may take minutes, so give the client a long timeout.
  absl::StatusOr<v1::EraseOwnerResponse> Erase(const v1::Owner& owner) const;
  // An owner that is unset stands for the tenant.
  absl::StatusOr<v1::GetUsageResponse> Usage(const v1::Owner& owner) const;

 private:
  template <typename Response>
  absl::StatusOr<Response> Call(const RpcClient::Message& request) const {
    if (absl::Status text = CheckUtf8(request); !text.ok()) return text;
    return rpc_.Ask<Response>({absl::Now() + timeout_}, request);
  }
  static absl::Status CheckUtf8(const google::protobuf::Message& message);

  RpcClient rpc_;
  absl::Duration timeout_;
};

}  // namespace memshift
