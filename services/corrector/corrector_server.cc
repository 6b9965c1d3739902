#include "services/corrector/corrector_server.h"

#include <atomic>

#include "memshift/v1/corrector.grpc.pb.h"
#include "services/common/grpc_status.h"
#include "services/common/tenant.h"
#include "services/corrector/corrector.h"

namespace memshift {

class CorrectorServer::Service final : public v1::CorrectorService::Service {
 public:
  explicit Service(prometheus::Registry& registry) : metrics_(registry) {}

  absl::Status Start(const Runtime& runtime, const CorrectorOptions& options,
                     const std::string& store) {
    ASSIGN_OR_RETURN(corrector_, Corrector::Create(runtime, options, store, metrics_));
    started_ = true;
    return absl::OkStatus();
  }

  void RefreshMetrics() {
    if (started_) corrector_->RefreshMetrics();
  }

  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::PlanResponse* response) override {
    return Handle(*context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(*response, corrector_->Plan(caller, *request));
      return absl::OkStatus();
    });
  }

  grpc::Status Prefill(grpc::ServerContext* context, const v1::PrefillRequest* request,
                       grpc::ServerWriter<v1::PrefillResponse>* stream) override {
    return Handle(*context, [&](const Caller& caller) {
      absl::Status status =
          corrector_->Prefill(caller, *request, [&](const v1::PrefillResponse& message) {
            return stream->Write(message) ? absl::OkStatus() : Cancelled("the worker has gone");
          });
      metrics_.CountPrefill(status);
      return status;
    });
  }

  grpc::Status Warm(grpc::ServerContext* context, const v1::WarmRequest* request,
                    v1::WarmResponse* response) override {
    return Handle(*context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(*response, corrector_->Warm(caller, *request));
      return absl::OkStatus();
    });
  }

 private:
  grpc::Status Handle(grpc::ServerContext& context,
                      const std::function<absl::Status(const Caller&)>& call) const {
    if (!started_) return ToGrpc(Unavailable("the corrector is starting"));
    const auto interrupt = [&] {
      return context.IsCancelled() ? Cancelled("the call was cancelled or ran out of time")
                                   : absl::OkStatus();
    };
    return ToGrpc(call({DefaultTenant(), absl::FromChrono(context.deadline()), interrupt}));
  }

  CorrectorMetrics metrics_;
  std::unique_ptr<Corrector> corrector_;
  std::atomic<bool> started_ = false;
};

CorrectorServer::CorrectorServer(prometheus::Registry& metrics)
    : service_(std::make_unique<Service>(metrics)) {}

CorrectorServer::~CorrectorServer() = default;

grpc::Service* CorrectorServer::service() { return service_.get(); }

absl::Status CorrectorServer::Start(const Runtime& runtime, const CorrectorOptions& options,
                                    const std::string& store) {
  return service_->Start(runtime, options, store);
}

void CorrectorServer::RefreshMetrics() { service_->RefreshMetrics(); }

}  // namespace memshift
