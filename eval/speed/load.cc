#include "eval/speed/load.h"

#include <grpcpp/channel.h>
#include <grpcpp/generic/generic_stub.h>

#include <map>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/channel.h"

namespace memshift {
namespace {

// Has one operation on the queue at a time, whose tag it is.
struct LoadCall {
  enum class Step { kStarting, kWriting, kReading, kFinishing };

  void Start(grpc::GenericStub& stub, const LoadPlan& plan, grpc::CompletionQueue& queue) {
    context.set_deadline(absl::ToChronoTime(start + plan.timeout));
    if (plan.streams) {
      stream = stub.PrepareCall(&context, plan.method, &queue);
      return stream->StartCall(this);
    }
    step = Step::kFinishing;
    unary = stub.PrepareUnaryCall(&context, plan.method, request, &queue);
    unary->StartCall();
    unary->Finish(&reply, &status, this);
  }

  // Returns false once the call has ended.
  bool GoOn(bool ok) {
    if (step == Step::kFinishing) return false;
    step = !ok ? Step::kFinishing : step == Step::kStarting ? Step::kWriting : Step::kReading;
    if (step == Step::kWriting) stream->WriteLast(request, {}, this);
    if (step == Step::kReading) stream->Read(&reply, this);
    if (step == Step::kFinishing) stream->Finish(&status, this);
    return true;
  }

  int client = 0;
  grpc::ByteBuffer request;
  const absl::Time start = absl::Now();
  Step step = Step::kStarting;
  grpc::ClientContext context;
  grpc::ByteBuffer reply;
  grpc::Status status;
  std::unique_ptr<grpc::GenericClientAsyncResponseReader> unary;
  std::unique_ptr<grpc::GenericClientAsyncReaderWriter> stream;
};

}  // namespace

absl::StatusOr<nlohmann::ordered_json> MeasureLoad(const LoadPlan& plan, const Endpoint& server) {
  std::vector<grpc::GenericStub> stubs;
  for (int i = 0; i < plan.connections; ++i) {
    const auto channel = MakeChannel(server, /*own_connection=*/true);
    if (!channel->WaitForConnected(absl::ToChronoTime(absl::Now() + absl::Seconds(5)))) {
      return Unavailable("cannot reach a memshift server at {}", server.address);
    }
    stubs.emplace_back(channel);
  }
  grpc::CompletionQueue queue;
  std::vector<std::unique_ptr<LoadCall>> calls(plan.concurrency);
  size_t sent = 0;
  const auto send_next = [&](int client) {
    if (sent == plan.requests.size()) return;
    const grpc::Slice request(plan.requests[sent++]);
    calls[client].reset(new LoadCall{client, {&request, 1}});
    SignCall(calls[client]->context, server);
    calls[client]->Start(stubs[client % stubs.size()], plan, queue);
  };
  const absl::Time start = absl::Now();
  for (int client = 0; client < plan.concurrency; ++client) send_next(client);
  std::vector<double> times;
  std::map<std::string, int> errors;
  void* tag = nullptr;
  for (bool ok = false; times.size() < plan.requests.size() && queue.Next(&tag, &ok);) {
    LoadCall& call = *static_cast<LoadCall*>(tag);
    if (call.GoOn(ok)) continue;
    times.push_back(absl::ToDoubleMilliseconds(absl::Now() - call.start));
    if (!call.status.ok())
      ++errors[absl::StatusCodeToString(static_cast<absl::StatusCode>(call.status.error_code()))];
    send_next(call.client);
  }
  nlohmann::ordered_json result{
      {"name", plan.name},
      {"calls", times.size()},
      {"per_second", times.size() / absl::ToDoubleSeconds(absl::Now() - start)},
      {"errors", errors}};
  std::ranges::sort(times);
  for (const int percent : {50, 90, 99})
    result[fmt::format("p{}_ms", percent)] = times[times.size() * percent / 100];
  return result;
}

std::string FormatLoad(const nlohmann::ordered_json& results) {
  std::string table = "name          calls   a second    p50 ms    p90 ms    p99 ms  errors\n";
  for (const auto& row : results) {
    table += fmt::format("{:10} {:8} {:10.1f} {:9.2f} {:9.2f} {:9.2f}  {}\n",
                         row["name"].get<std::string>(), row["calls"].get<int>(),
                         row["per_second"].get<double>(), row["p50_ms"].get<double>(),
                         row["p90_ms"].get<double>(), row["p99_ms"].get<double>(),
                         row["errors"].empty() ? "none" : row["errors"].dump());
  }
  return table;
}

}  // namespace memshift
