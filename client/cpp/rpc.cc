#include "client/cpp/rpc.h"

#include <google/protobuf/descriptor.h>
#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/impl/codegen/proto_utils.h>

#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/channel.h"

namespace memshift {
namespace {

using AnyStub = grpc::TemplatedGenericStub<RpcClient::Message, RpcClient::Message>;

std::string PathOf(const RpcClient::Message& request) {
  return fmt::format("/{}/{}", request.GetDescriptor()->file()->service(0)->full_name(),
                     MethodOf(request));
}

// Asynchronous, because a blocking call could not ask an interrupt.
struct OpenCall {
  OpenCall(const Endpoint& server, const RpcClient::Terms& terms) : server(server), terms(terms) {
    context.set_deadline(absl::ToChronoTime(terms.deadline));
    SignCall(context, server, terms.tenant);
  }

  // An error cancels the call, and becomes its result.
  void Refuse(const absl::Status& reason) {
    if (!reason.ok() && refusal.ok()) context.TryCancel();
    refusal.Update(reason);
  }

  // Waits for the operation that was last started.
  bool Await() {
    void* tag = nullptr;
    bool ok = false;
    while (queue.AsyncNext(&tag, &ok, absl::ToChronoTime(absl::Now() + kInterruptPeriod)) ==
           grpc::CompletionQueue::TIMEOUT) {
      Refuse(terms.interrupt());
    }
    return ok;
  }

  absl::Status AwaitEnd() {
    Await();
    return refusal.ok() ? CallStatus(status, server.address) : refusal;
  }

  const Endpoint& server;
  const RpcClient::Terms& terms;
  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  grpc::Status status;
  absl::Status refusal;
};

}  // namespace

std::string MethodOf(const google::protobuf::Message& request) {
  return std::string(absl::StripSuffix(request.GetDescriptor()->name(), "Request"));
}

RpcClient::RpcClient(const Endpoint& server) : server_(server), channel_(MakeChannel(server)) {}

bool RpcClient::Connected(absl::Duration patience) const {
  if (channel_->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY) return true;
  return patience > absl::ZeroDuration() &&
         channel_->WaitForConnected(absl::ToChronoTime(absl::Now() + patience));
}

absl::Status RpcClient::Call(const Terms& terms, const Message& request, Message& response) const {
  OpenCall call(server_, terms);
  const std::string path = PathOf(request);
  const auto reply = AnyStub(channel_).PrepareUnaryCall(&call.context, path, request, &call.queue);
  reply->StartCall();
  reply->Finish(&response, &call.status, &call);
  return call.AwaitEnd();
}

absl::Status RpcClient::Download(const Terms& terms, const Message& request, Message& response,
                                 const std::function<absl::Status()>& take) const {
  return Stream(terms, request, nullptr, response, take);
}

absl::Status RpcClient::Upload(const Terms& terms, const Message& request,
                               const std::function<bool()>& refill, Message& response) const {
  return Stream(terms, request, refill, response, Uninterrupted);
}

absl::Status RpcClient::Stream(const Terms& terms, const Message& request,
                               const std::function<bool()>& refill, Message& response,
                               const std::function<absl::Status()>& take) const {
  OpenCall call(server_, terms);
  const std::string path = PathOf(request);
  const auto stream = AnyStub(channel_).PrepareCall(&call.context, path, &call.queue);
  stream->StartCall(&call);
  const bool started = call.Await();
  bool writable = started;
  for (bool more = started; more; more = writable && refill && refill()) {
    stream->Write(request, &call);
    writable = call.Await();
  }
  if (writable) {
    stream->WritesDone(&call);
    call.Await();
  }
  for (bool readable = started; readable;) {
    stream->Read(&response, &call);
    readable = call.Await();
    if (readable && call.refusal.ok()) call.Refuse(terms.interrupt());
    if (readable && call.refusal.ok()) call.Refuse(take());
  }
  stream->Finish(&call.status, &call);
  return call.AwaitEnd();
}

}  // namespace memshift
