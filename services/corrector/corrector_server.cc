#include "services/corrector/corrector_server.h"

#include <atomic>

#include "memshift/v1/corrector.grpc.pb.h"
#include "memshift/v1/session.grpc.pb.h"
#include "services/common/grpc_status.h"
#include "services/common/tenant.h"
#include "services/corrector/hand_over.h"

namespace memshift {

class CorrectorServer::Service final : public v1::CorrectorService::Service {
 public:
  explicit Service(prometheus::Registry& registry) : metrics_(registry) {}

  std::vector<grpc::Service*> services() { return {this, &sessions_}; }

  absl::Status Start(const Runtime& runtime, const CorrectorOptions& options,
                     const std::string& store) {
    ASSIGN_OR_RETURN(corrector_, Corrector::Create(runtime, options, store, metrics_));
    hand_over_.emplace(runtime, *corrector_);
    started_ = true;
    return absl::OkStatus();
  }

  void RefreshMetrics() {
    if (started_) corrector_->RefreshMetrics();
  }

  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::PlanResponse* response) override {
    return Reply(*context, *response,
                 [&](const Caller& caller) { return corrector_->Plan(caller, *request); });
  }

  grpc::Status Prefill(grpc::ServerContext* context, const v1::PrefillRequest* request,
                       grpc::ServerWriter<v1::PrefillResponse>* stream) override {
    return Handle(*context, [&](const Caller& caller) {
      absl::Status status =
          hand_over_->Prefill(caller, *request, [&](const v1::PrefillResponse& message) {
            return stream->Write(message) ? absl::OkStatus() : Cancelled("the worker has gone");
          });
      if (!request->has_staged()) metrics_.CountPrefill(status);
      return status;
    });
  }

  grpc::Status Warm(grpc::ServerContext* context, const v1::WarmRequest* request,
                    v1::WarmResponse* response) override {
    return Reply(*context, *response,
                 [&](const Caller& caller) { return corrector_->Warm(caller, *request); });
  }

  grpc::Status Stage(grpc::ServerContext* context, const v1::StageRequest* request,
                     v1::StageResponse* response) override {
    return Reply(*context, *response, [&](const Caller& caller) {
      auto staged = hand_over_->Stage(caller, *request);
      metrics_.CountPrefill(staged.status());
      return staged;
    });
  }

  grpc::Status ConfirmLoad(grpc::ServerContext* context, const v1::ConfirmLoadRequest* request,
                           v1::ConfirmLoadResponse* response) override {
    return Reply(*context, *response,
                 [&](const Caller& caller) { return hand_over_->ConfirmLoad(caller, *request); });
  }

  grpc::Status Release(grpc::ServerContext* context, const v1::ReleaseRequest* request,
                       v1::ReleaseResponse* response) override {
    return Reply(*context, *response,
                 [&](const Caller& caller) { return hand_over_->Release(caller, *request); });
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
      return host_.Reply(context, response, [&](const Caller& caller) {
        return (host_.corrector_->sessions().*call)(caller, request);
      });
    }

    CorrectorServer::Service& host_;
  };

  template <typename Response, typename Call>
  grpc::Status Reply(grpc::ServerContext& context, Response& response, const Call& call) const {
    return Handle(context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(response, call(caller));
      return absl::OkStatus();
    });
  }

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
  std::optional<HandOver> hand_over_;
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
