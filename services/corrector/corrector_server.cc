#include "services/corrector/corrector_server.h"

#include <atomic>

#include "absl/strings/strip.h"
#include "base/watchdog.h"
#include "memshift/v1/corrector.grpc.pb.h"
#include "memshift/v1/session.grpc.pb.h"
#include "services/common/gate.h"
#include "services/common/grpc_status.h"
#include "services/common/logging.h"
#include "services/corrector/hand_over.h"

namespace memshift {
namespace {

// A stream holds pool rows until it is read.
constexpr absl::Duration kMostStall = absl::Seconds(10);

}  // namespace

class CorrectorServer::Service final : public v1::CorrectorService::Service {
 public:
  Service(Gate& gate, prometheus::Registry& registry) : gate_(gate), metrics_(registry) {}

  std::vector<grpc::Service*> services() { return {this, &sessions_}; }

  absl::Status Start(const Runtime& runtime, const CorrectorOptions& options, const Peers& stores) {
    ASSIGN_OR_RETURN(corrector_, Corrector::Create(runtime, options, stores, metrics_));
    hand_over_.emplace(runtime, *corrector_);
    capacity_.emplace(options.max_prefills, "prefills at once");
    started_ = true;
    return absl::OkStatus();
  }

  void RefreshMetrics() {
    if (!started_) return;
    corrector_->RefreshMetrics();
    metrics_.running_prefills().Set(capacity_->taken());
  }

  grpc::Status Plan(grpc::ServerContext* context, const v1::PlanRequest* request,
                    v1::PlanResponse* response) override {
    return Reply(*context, *response, [&](const Caller& caller) {
      const auto running = Enter(*context, caller, request->prompt().user());
      return corrector_->Plan(caller, *request);
    });
  }

  grpc::Status Prefill(grpc::ServerContext* context, const v1::PrefillRequest* request,
                       grpc::ServerWriter<v1::PrefillResponse>* stream) override {
    return Handle("Prefill", *context, [&](Caller caller) {
      // A built-in worker reads once its own pool has room, and has its own deadline.
      if (!caller.is_service || !request->guards_answer()) {
        caller.await_reader = [&] {
          return watchdog_.Watch(kMostStall, [context] { context->TryCancel(); });
        };
      }
      // Staged KV has had its turn.
      ASSIGN_OR_RETURN(const auto seat,
                       request->has_staged() ? Capacity::Seat() : capacity_->Take(caller.tenant));
      const auto running = Enter(*context, caller, request->prompt().user());
      absl::Status status =
          hand_over_->Prefill(caller, *request, [&](const v1::PrefillResponse& message) {
            const auto waiting = caller.await_reader();
            return stream->Write(message) ? absl::OkStatus() : Cancelled("the worker has gone");
          });
      if (!request->has_staged()) metrics_.CountPrefill(status);
      return status;
    });
  }

  grpc::Status Warm(grpc::ServerContext* context, const v1::WarmRequest* request,
                    v1::WarmResponse* response) override {
    return Reply(
        *context, *response,
        [&](const Caller& caller) -> absl::StatusOr<v1::WarmResponse> {
          ASSIGN_OR_RETURN(const auto seat, capacity_->Take(caller.tenant));
          const auto running = Enter(*context, caller, request->user());
          return corrector_->Warm(caller, *request);
        },
        Access::kWrite);
  }

  grpc::Status Stage(grpc::ServerContext* context, const v1::StageRequest* request,
                     v1::StageResponse* response) override {
    return Reply(*context, *response,
                 [&](const Caller& caller) -> absl::StatusOr<v1::StageResponse> {
                   ASSIGN_OR_RETURN(const auto seat, capacity_->Take(caller.tenant));
                   const auto running = Enter(*context, caller, request->prompt().user());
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
      return Forward(*context, &Sessions::Delete, *request, *response, Access::kWrite);
    }

   private:
    template <typename Call, typename Request, typename Response>
    grpc::Status Forward(grpc::ServerContext& context, Call call, const Request& request,
                         Response& response, Access needed = Access::kRead) {
      return host_.Reply(
          context, response,
          [&](const Caller& caller) {
            return (host_.corrector_->sessions().*call)(caller, request);
          },
          needed);
    }

    CorrectorServer::Service& host_;
  };

  std::shared_ptr<void> Enter(grpc::ServerContext& context, const Caller& caller,
                              const std::string& user) {
    return corrector_->running().Enter(caller.tenant, user, [&context] { context.TryCancel(); });
  }

  template <typename Response, typename Call>
  grpc::Status Reply(grpc::ServerContext& context, Response& response, const Call& call,
                     Access needed = Access::kRead) const {
    const std::string method(absl::StripSuffix(Response::descriptor()->name(), "Response"));
    return Handle(
        method.c_str(), context,
        [&](const Caller& caller) {
          ASSIGN_OR_RETURN(response, call(caller));
          return absl::OkStatus();
        },
        needed);
  }

  grpc::Status Handle(const char* method, grpc::ServerContext& context,
                      const std::function<absl::Status(const Caller&)>& call,
                      Access needed = Access::kRead) const {
    const absl::StatusOr<Pass> pass = gate_.Admit(Claim::Of(context), needed);
    if (!pass.ok()) return ToGrpc(pass.status(), context);
    if (!started_) return ToGrpc(Unavailable("the corrector is starting"));
    const auto interrupt = [&] {
      return context.IsCancelled() ? Cancelled("the call was cancelled or ran out of time")
                                   : absl::OkStatus();
    };
    const std::string given = RequestIdOf(context);
    const RequestScope scope(given.empty() ? NewSecret() : given);
    const absl::Time start = absl::Now();
    const absl::Status status =
        call({pass->tenant, absl::FromChrono(context.deadline()), interrupt, pass->is_service});
    LogRequest(method, status, absl::Now() - start);
    return ToGrpc(status, context);
  }

  Gate& gate_;
  Watchdog watchdog_;
  CorrectorMetrics metrics_;
  std::optional<Capacity> capacity_;
  std::unique_ptr<Corrector> corrector_;
  std::optional<HandOver> hand_over_;
  std::atomic<bool> started_ = false;
  SessionService sessions_{*this};
};

CorrectorServer::CorrectorServer(Gate& gate, prometheus::Registry& metrics)
    : service_(std::make_unique<Service>(gate, metrics)) {}

CorrectorServer::~CorrectorServer() = default;

std::vector<grpc::Service*> CorrectorServer::services() { return service_->services(); }

absl::Status CorrectorServer::Start(const Runtime& runtime, const CorrectorOptions& options,
                                    const Peers& stores) {
  return service_->Start(runtime, options, stores);
}

void CorrectorServer::RefreshMetrics() { service_->RefreshMetrics(); }

}  // namespace memshift
