// Abseil and gRPC number their status codes alike.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/status.h>

#include "services/common/overload.h"

namespace memshift {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Message(status)};
}

// The same, with the status's retry hint as a trailer.
inline grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& context) {
  if (const auto hint = RetryHint(status)) context.AddTrailingMetadata(kRetryAfter, *hint);
  return ToGrpc(status);
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace memshift
