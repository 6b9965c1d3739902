#include "services/corrector/corrector_services.h"

#include <atomic>

#include "absl/synchronization/notification.h"
#include "base/watchdog.h"
#include "memshift/v1/corrector.grpc.pb.h"
#include "memshift/v1/session.grpc.pb.h"
#include "services/common/grpc_call.h"
#include "services/common/logging.h"
#include "services/corrector/transfer/hand_over.h"

// NOLINTBEGIN(bugprone-macro-parentheses): `handler` ends in a member's name.
#define MEMSHIFT_UNARY(Method, needed, handler)                                           \
  grpc::Status Method(grpc::ServerContext* context, const v1::Method##Request* request,   \
                      v1::Method##Response* response) override {                          \
    return entrance_.Serve(#Method, Access::needed, *context, [&](const Caller& caller) { \
      ASSIGN_OR_RETURN(*response, entrance_.handler(caller, *request));                   \
      return absl::OkStatus();                                                            \
    });                                                                                   \
  }
// NOLINTEND(bugprone-macro-parentheses)

namespace memshift {

struct CorrectorServices::Entrance {
  grpc::Status Serve(const char* method, Access needed, grpc::ServerContext& context,
                     absl::FunctionRef<absl::Status(const Caller&)> handler) const {
    const auto logged = [&](const Caller& caller) {
      if (!started) return Unavailable("the corrector is starting");
      const RequestScope scope(RequestScope::id().empty() ? NewSecret() : RequestScope::id());
      const absl::Time start = absl::Now();
      absl::Status status = handler(caller);
      LogRequest(method, status, absl::Now() - start);
      return status;
    };
    return ToGrpc(AdmitCall(gate, needed, context, logged), context);
  }

  Gate& gate;
  Corrector* corrector = nullptr;
  HandOver* hand_over = nullptr;
  std::atomic<bool> started = false;
  absl::Notification stopping;
};

class CorrectorServices::Prefills final : public v1::CorrectorService::Service {
 public:
  explicit Prefills(const Entrance& entrance) : entrance_(entrance) {}

  MEMSHIFT_UNARY(Plan, kRead, corrector->Plan)
  MEMSHIFT_UNARY(Warm, kWrite, corrector->Warm)
  MEMSHIFT_UNARY(GetActivity, kRead, corrector->GetActivity)
  MEMSHIFT_UNARY(Stage, kRead, hand_over->Stage)
  MEMSHIFT_UNARY(ConfirmLoad, kRead, hand_over->ConfirmLoad)
  MEMSHIFT_UNARY(Release, kRead, hand_over->Release)

  grpc::Status Prefill(grpc::ServerContext* context, const v1::PrefillRequest* request,
                       grpc::ServerWriter<v1::PrefillResponse>* stream) override {
    return entrance_.Serve("Prefill", Access::kRead, *context, [&](const Caller& caller) {
      StreamWriter writer;
      // A built-in worker reads once its own pool has room, and has its own deadline.
      if (!caller.is_service || !request->guards_answer()) {
        writer.await_reader = [&] { return watchdog_.Watch(kMostStall, caller.cancel); };
      }
      writer.write = [&](const v1::PrefillResponse& message) {
        const auto waiting = writer.await_reader();
        return Send(*stream, message);
      };
      return entrance_.hand_over->Prefill(caller, *request, writer);
    });
  }

  grpc::Status KeepAnswer(grpc::ServerContext* context,
                          grpc::ServerReader<v1::KeepAnswerRequest>* stream,
                          v1::KeepAnswerResponse* /*response*/) override {
    return entrance_.Serve("KeepAnswer", Access::kService, *context, [&](const Caller& caller) {
      const auto waiting = watchdog_.Watch(kMostStall, caller.cancel);
      return entrance_.hand_over->TakeAnswer(caller,
                                             [&](auto& next) { return stream->Read(&next); });
    });
  }

  grpc::Status LendWeights(grpc::ServerContext* context, const v1::LendWeightsRequest* request,
                           grpc::ServerWriter<v1::LendWeightsResponse>* stream) override {
    return entrance_.Serve("LendWeights", Access::kService, *context, [&](const Caller& caller) {
      ASSIGN_OR_RETURN(const auto weights, entrance_.hand_over->DescribeWeights(*request));
      RETURN_IF_ERROR(Send(*stream, weights));
      while (!entrance_.stopping.WaitForNotificationWithTimeout(absl::Seconds(1)))
        RETURN_IF_ERROR(caller.interrupt());
      return absl::OkStatus();
    });
  }

 private:
  // A stream holds pool rows until it ends.
  static constexpr absl::Duration kMostStall = absl::Seconds(10);

  const Entrance& entrance_;
  Watchdog watchdog_;
};

class CorrectorServices::SessionCalls final : public v1::SessionService::Service {
 public:
  explicit SessionCalls(const Entrance& entrance) : entrance_(entrance) {}

  MEMSHIFT_UNARY(ListSessions, kRead, corrector->state().sessions.List)
  MEMSHIFT_UNARY(GetSession, kRead, corrector->state().sessions.Get)
  MEMSHIFT_UNARY(DeleteSession, kWrite, corrector->state().sessions.Delete)

 private:
  const Entrance& entrance_;
};

CorrectorServices::CorrectorServices(Gate& gate)
    : entrance_(new Entrance{gate}),
      prefills_(std::make_unique<Prefills>(*entrance_)),
      sessions_(std::make_unique<SessionCalls>(*entrance_)) {}

CorrectorServices::~CorrectorServices() = default;

std::vector<grpc::Service*> CorrectorServices::services() {
  return {prefills_.get(), sessions_.get()};
}

void CorrectorServices::EndLoans() { entrance_->stopping.Notify(); }

void CorrectorServices::Start(Corrector& corrector, HandOver& hand_over) {
  entrance_->corrector = &corrector;
  entrance_->hand_over = &hand_over;
  entrance_->started = true;
}

}  // namespace memshift
