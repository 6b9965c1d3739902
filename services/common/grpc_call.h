// Where a gRPC call becomes a plain one.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/sync_stream.h>

#include "absl/functional/function_ref.h"
#include "base/status.h"
#include "services/common/gate.h"

namespace memshift {

// Runs `handler` under the call's request id, if the gate lets its caller in.
absl::Status AdmitCall(Gate& gate, Access needed, grpc::ServerContext& context,
                       absl::FunctionRef<absl::Status(const Caller&)> handler);

// A retry hint becomes a trailer.
grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& context);

template <typename Message>
absl::Status Send(grpc::ServerWriter<Message>& stream, const Message& message) {
  return stream.Write(message) ? absl::OkStatus() : Cancelled("the stream was closed");
}

}  // namespace memshift
