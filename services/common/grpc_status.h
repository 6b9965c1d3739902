// Abseil and gRPC number their status codes alike.
#pragma once

#include <grpcpp/support/status.h>

#include "base/status.h"

namespace memshift {

inline grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), Message(status)};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace memshift
