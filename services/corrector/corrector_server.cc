#include "services/corrector/corrector_server.h"

#include <atomic>

#include "memshift/v1/corrector.grpc.pb.h"
#include "memshift/v1/session.grpc.pb.h"
#include "services/common/grpc_status.h"
#include "services/common/tenant.h"
#include "services/corrector/corrector.h"

namespace memshift {

class CorrectorServer::Service final : public v1::CorrectorService::Service {
 public:
  explicit Service(prometheus::Registry& registry) : metrics_(registry) {}

  std::vector<grpc::Service*> services() { return {this, &sessions_}; }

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
  class SessionService final : public v1::SessionService::Service {
   public:
    explicit SessionService(CorrectorServer::Service& host) : host_(host) {}

    grpc::Status ListSessions(grpc::ServerContext* context, const v1::ListSessionsRequest* request,
                              v1::ListSessionsResponse* response) override {
      return Forward(*context, &Sessions::List, *request, *response);
    }
    grpc::Status GetSession(grpc::ServerContext* context, const v1::GetSessionRequest* request,
                            v1::GetSessionResponse* response) override {
      return Forward(*context, &Sessions::Get, *request, *response);
    }
    grpc::Status DeleteSession(grpc::ServerContext* context,
                               const v1::DeleteSessionRequest* request,
                               v1::DeleteSessionResponse* response) override {
      return Forward(*context, &Sessions::Delete, *request, *response);
    }

   private:
    template <typename Call, typename Request, typename Response>
    grpc::Status Forward(grpc::ServerContext& context, Call call, const Request& request,
                         Response& response) {
      return host_.Handle(context, [&](const Caller& caller) {
        ASSIGN_OR_RETURN(response, (host_.corrector_->sessions().*call)(caller, request));
        return absl::OkStatus();
      });
    }

    CorrectorServer::Service& host_;
  };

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
  SessionService sessions_{*this};
};

CorrectorServer::CorrectorServer(prometheus::Registry& metrics)
    : service_(std::make_unique<Service>(metrics)) {}

CorrectorServer::~CorrectorServer() = default;

std::vector<grpc::Service*> CorrectorServer::services() { return service_->services(); }

absl::Status CorrectorServer::Start(const Runtime& runtime, const CorrectorOptions& options,
                                    const std::string& store) {
  return service_->Start(runtime, options, store);
}

void CorrectorServer::RefreshMetrics() { service_->RefreshMetrics(); }

}  // namespace memshift
