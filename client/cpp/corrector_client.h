#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/rpc.h"
#include "memshift/v1/corrector.pb.h"

namespace memshift {

struct CorrectorClientOptions {
  absl::Duration timeout = absl::Minutes(10);  // of each call
  bool shared_memory = true;                   // offered to a corrector on the same host
};

// Receives a prefill stream on the caller's thread. An error from any of these cancels the call.
struct PrefillReader {
  std::function<absl::Status(const v1::PrefillHeader&)> on_header;
  // The block lies within the header's layout. `payload` is valid until this returns.
  std::function<absl::Status(const v1::KvBlock&, std::span<const std::byte> payload)> on_block;
  Interrupt interrupt = Uninterrupted;
  // Set it to be offered payloads in the corrector's GPU memory: they then point into what this
  // returns. After an error from it, the prefill starts again without.
  std::function<absl::StatusOr<std::shared_ptr<const std::byte>>(const v1::DeviceMemory&)>
      open_device_memory;
  std::function<absl::Status(std::string part)> on_page_part;  // for a request with `reads_pages`
};

// CorrectorService, as corrector.proto describes it. Threads may share a client.
class CorrectorClient {
 public:
  explicit CorrectorClient(const Endpoint& server, const CorrectorClientOptions& options = {});

  // A copy that acts for a tenant, which takes a service's key. Copies share one connection.
  CorrectorClient ForTenant(std::string tenant) const;

  absl::StatusOr<v1::PlanResponse> Plan(const v1::PlanRequest& request) const;
  absl::StatusOr<v1::PlanResponse> Plan(const v1::Prompt& prompt,
                                        const v1::SessionOptions& session = {}) const;
  absl::StatusOr<v1::WarmResponse> Warm(const v1::WarmRequest& request) const;
  absl::StatusOr<v1::StageResponse> Stage(const v1::StageRequest& request,
                                          const Interrupt& interrupt = Uninterrupted) const;
  // Whether every rank of an engine had confirmed its load.
  absl::StatusOr<bool> Release(const v1::StagedKv& kv, int answer_tokens = 0) const;
  // Succeeds only if every token of every layer has arrived. After a failure, use none of them.
  absl::StatusOr<v1::PrefillTrailer> Prefill(v1::PrefillRequest request,
                                             const PrefillReader& reader) const;

  // Whether the corrector can be reached. Waits up to `patience` for a connection.
  bool Connected(absl::Duration patience) const { return rpc_.Connected(patience); }

 private:
  struct Transfers;

  RpcClient::Terms terms(const Interrupt& interrupt = Uninterrupted) const;

  RpcClient rpc_;
  CorrectorClientOptions options_;
  std::shared_ptr<Transfers> transfers_;
  std::string tenant_;
};

}  // namespace memshift
