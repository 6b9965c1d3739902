#include "services/common/grpc_call.h"

#include <grpc/grpc_security_constants.h>
#include <grpcpp/security/auth_context.h>

#include "absl/time/clock.h"
#include "proto/limits.h"
#include "services/common/logging.h"
#include "services/common/overload.h"
#include "services/common/tracing.h"

namespace memshift {

absl::Status AdmitCall(Gate& gate, Access needed, grpc::ServerContext& context,
                       absl::FunctionRef<absl::Status(const Caller&)> handler) {
  const auto header = [&](const char* name) {
    const auto found = context.client_metadata().find(name);
    return found == context.client_metadata().end()
               ? ""
               : std::string(found->second.begin(), found->second.end());
  };
  const RequestScope request(UsableRequestId(header(kRequestIdHeader)),
                             UsableTraceParent(header(kTraceParentHeader)));
  const auto peer = context.auth_context();
  const bool has_certificate =
      peer != nullptr && !peer->FindPropertyValues(GRPC_X509_PEM_CERT_PROPERTY_NAME).empty();
  ASSIGN_OR_RETURN(
      Caller caller,
      gate.Admit({header("authorization"), header(kTenantHeader), has_certificate}, needed));
  caller.deadline = absl::FromChrono(context.deadline());
  caller.interrupt = [&context, deadline = caller.deadline] {
    if (absl::Now() >= deadline) return DeadlineExceeded("the deadline has passed");
    return context.IsCancelled() ? Cancelled("the call was cancelled") : absl::OkStatus();
  };
  caller.cancel = [&context] { context.TryCancel(); };
  return handler(caller);
}

grpc::Status ToGrpc(const absl::Status& status, grpc::ServerContext& context) {
  if (const auto hint = RetryHint(status)) context.AddTrailingMetadata(kRetryAfter, *hint);
  // Abseil and gRPC number their codes alike.
  return {static_cast<grpc::StatusCode>(status.code()), Message(status)};
}

}  // namespace memshift
