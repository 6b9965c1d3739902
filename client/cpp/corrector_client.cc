#include "client/cpp/corrector_client.h"

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <atomic>
#include <optional>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/channel.h"
#include "client/cpp/ring_pool.h"
#include "client/cpp/token_ranges.h"
#include "memshift/v1/corrector.grpc.pb.h"

namespace memshift {
namespace {

using CorrectorStub = v1::CorrectorService::Stub;

constexpr int kDeviceRetrySeconds = 600;
// The call does no work, and the KV expires without it.
constexpr absl::Duration kReleaseTimeout = absl::Seconds(2);

// Hands a stream's messages to its reader, having checked that each is the one that is due.
class StreamChecker {
 public:
  StreamChecker(const PrefillReader& reader, SharedRing* ring) : reader_(reader), ring_(ring) {}

  absl::Status Take(v1::PrefillResponse& message) {
    if (message.has_header() && !header_) {
      header_ = std::move(*message.mutable_header());
      if (ring_ != nullptr && header_->uses_shared_ring()) ring_->Unlink();
      if (header_->has_device_memory() && reader_.open_device_memory) {
        auto opened = reader_.open_device_memory(header_->device_memory());
        device_refused_ = !opened.ok();
        ASSIGN_OR_RETURN(device_memory_, std::move(opened));
      }
      sent_ = header_->plan().token_ids_size();
      if (header_->has_session()) sent_ = FromRanges(header_->session().sent(), sent_).size();
      return reader_.on_header(*header_);
    }
    if (header_ && !trailer_) {
      const bool whole = sent_ == 0 || layer_ == header_->plan().layout().layers();
      if (message.has_block() && !whole) return TakeBlock(message.block());
      if (message.has_trailer() && whole) {
        trailer_ = std::move(*message.mutable_trailer());
        return absl::OkStatus();
      }
    }
    return DataLoss("the KV stream is out of order at layer {}", layer_);
  }

  absl::StatusOr<v1::PrefillTrailer> Finish() {
    if (!trailer_) return DataLoss("the KV stream ended at layer {}, before its trailer", layer_);
    return *std::move(trailer_);
  }

  bool ring_refused() const { return header_ && !header_->uses_shared_ring(); }
  bool device_refused() const { return device_refused_; }

 private:
  absl::Status TakeBlock(const v1::KvBlock& block) {
    if (block.layer() != layer_ || block.first_token() != token_ || block.tokens() <= 0 ||
        block.tokens() > sent_ - token_) {
      return DataLoss("the KV stream skips or repeats tokens at layer {}", layer_);
    }
    const size_t bytes = 2 * sizeof(uint16_t) * block.tokens() * header_->heads() *
                         header_->plan().layout().head_dim();
    auto payload = std::as_bytes(std::span(block.data()));
    if (block.has_ring_offset() && ring_ != nullptr && bytes <= kMaxBlockBytes &&
        block.ring_offset() <= SharedRing::kBytes - bytes) {
      payload = {ring_->memory() + block.ring_offset(), bytes};
    }
    if (const size_t size = header_->device_memory().size();
        block.has_device_offset() && device_memory_ != nullptr && bytes <= size &&
        block.device_offset() <= size - bytes) {
      payload = {device_memory_.get() + block.device_offset(), bytes};
    }
    if (payload.size() != bytes) return DataLoss("a block of layer {} has the wrong size", layer_);
    RETURN_IF_ERROR(reader_.on_block(block, payload));
    if (ring_ != nullptr) ring_->set_consumed(++blocks_);
    token_ = (token_ + block.tokens()) % sent_;
    if (token_ == 0) ++layer_;
    return absl::OkStatus();
  }

  const PrefillReader& reader_;
  SharedRing* const ring_;
  std::optional<v1::PrefillHeader> header_;
  std::optional<v1::PrefillTrailer> trailer_;
  std::shared_ptr<const std::byte> device_memory_;
  bool device_refused_ = false;
  int sent_ = 0;  // tokens in each layer
  int layer_ = 0;
  int token_ = 0;
  uint64_t blocks_ = 0;
};

}  // namespace

// Asynchronous, because a blocking call could not ask an interrupt.
class CorrectorClient::Call {
 public:
  Call(absl::Duration timeout, const Interrupt& interrupt) : interrupt_(interrupt) {
    context.set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  }

  // An error cancels the call, and becomes its result.
  void Refuse(const absl::Status& status) {
    if (!status.ok() && refusal.ok()) context.TryCancel();
    refusal.Update(status);
  }

  // Waits for the operation that was last started.
  bool Await() {
    void* tag = nullptr;
    bool ok = false;
    while (queue.AsyncNext(&tag, &ok, absl::ToChronoTime(absl::Now() + kInterruptPeriod)) ==
           grpc::CompletionQueue::TIMEOUT) {
      Refuse(interrupt_());
    }
    return ok;
  }

  grpc::CompletionQueue queue;
  grpc::ClientContext context;
  absl::Status refusal;

 private:
  const Interrupt& interrupt_;
};

struct CorrectorClient::Connection {
  template <typename Response, typename Method, typename Request>
  absl::StatusOr<Response> Unary(const std::string& tenant, Method method, const Request& request,
                                 absl::Duration timeout,
                                 const Interrupt& interrupt = Uninterrupted) const {
    Call call(timeout, interrupt);
    SignCall(call.context, server, tenant);
    Response response;
    grpc::Status status;
    const auto reply = (stub.get()->*method)(&call.context, request, &call.queue);
    reply->Finish(&response, &status, &call);
    call.Await();
    RETURN_IF_ERROR(call.refusal);
    RETURN_IF_ERROR(CallStatus(status, server.address));
    return response;
  }

  absl::Status ReadStream(const std::string& tenant, const v1::PrefillRequest& request,
                          const Interrupt& interrupt, StreamChecker& checker) const {
    Call call(options.timeout, interrupt);
    SignCall(call.context, server, tenant);
    const auto stream = stub->AsyncPrefill(&call.context, request, &call.queue, &call);
    v1::PrefillResponse message;
    for (bool open = call.Await(); open;) {
      stream->Read(&message, &call);
      open = call.Await();
      if (open && call.refusal.ok()) call.Refuse(interrupt());
      if (open && call.refusal.ok()) call.Refuse(checker.Take(message));
    }
    grpc::Status status;
    stream->Finish(&status, &call);
    call.Await();
    return call.refusal.ok() ? CallStatus(status, server.address) : call.refusal;
  }

  const Endpoint server;
  const CorrectorClientOptions options;
  const std::shared_ptr<grpc::Channel> channel = MakeChannel(server);
  const std::unique_ptr<CorrectorStub> stub = v1::CorrectorService::NewStub(channel);
  RingPool rings;
  // After a failure the corrector likely has a GPU that this process cannot reach.
  std::atomic<int64_t> next_device_try = 0;  // in Unix seconds
};

CorrectorClient::CorrectorClient(const Endpoint& server, const CorrectorClientOptions& options)
    : connection_(new Connection{server, options}) {}

CorrectorClient CorrectorClient::ForTenant(std::string tenant) const {
  CorrectorClient copy = *this;
  copy.tenant_ = std::move(tenant);
  return copy;
}

absl::StatusOr<v1::PlanResponse> CorrectorClient::Plan(const v1::Prompt& prompt,
                                                       const v1::SessionOptions& session) const {
  v1::PlanRequest request;
  *request.mutable_prompt() = prompt;
  *request.mutable_session() = session;
  return connection_->Unary<v1::PlanResponse>(tenant_, &CorrectorStub::AsyncPlan, request,
                                              connection_->options.timeout);
}

absl::StatusOr<v1::WarmResponse> CorrectorClient::Warm(const v1::WarmRequest& request) const {
  return connection_->Unary<v1::WarmResponse>(tenant_, &CorrectorStub::AsyncWarm, request,
                                              connection_->options.timeout);
}

absl::StatusOr<v1::StageResponse> CorrectorClient::Stage(const v1::StageRequest& request,
                                                         const Interrupt& interrupt) const {
  return connection_->Unary<v1::StageResponse>(tenant_, &CorrectorStub::AsyncStage, request,
                                               connection_->options.timeout, interrupt);
}

absl::StatusOr<bool> CorrectorClient::Release(const v1::StagedKv& kv) const {
  v1::ReleaseRequest request;
  *request.mutable_kv() = kv;
  ASSIGN_OR_RETURN(const auto response,
                   connection_->Unary<v1::ReleaseResponse>(tenant_, &CorrectorStub::AsyncRelease,
                                                           request, kReleaseTimeout));
  return response.loaded();
}

absl::StatusOr<v1::PrefillTrailer> CorrectorClient::Prefill(v1::PrefillRequest request,
                                                            const PrefillReader& reader) const {
  std::unique_ptr<SharedRing> ring =
      connection_->options.shared_memory ? connection_->rings.Take() : nullptr;
  if (ring != nullptr) {
    request.mutable_shared_ring()->set_name(ring->name());
    request.mutable_shared_ring()->set_nonce(ring->nonce());
  }
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  request.set_takes_cuda_ipc(reader.open_device_memory && now >= connection_->next_device_try);
  StreamChecker checker(reader, ring.get());
  const absl::Status status = connection_->ReadStream(tenant_, request, reader.interrupt, checker);
  if (ring != nullptr) {
    using enum RingPool::Outcome;
    connection_->rings.Give(std::move(ring), checker.ring_refused() ? kRefused
                                             : status.ok()          ? kDrained
                                                                    : kBroken);
  }
  if (checker.device_refused()) {
    connection_->next_device_try = now + kDeviceRetrySeconds;
    return Prefill(std::move(request), {reader.on_header, reader.on_block, reader.interrupt});
  }
  RETURN_IF_ERROR(status);
  return checker.Finish();
}

bool CorrectorClient::Connected(absl::Duration patience) const {
  return connection_->channel->WaitForConnected(absl::ToChronoTime(absl::Now() + patience));
}

}  // namespace memshift
