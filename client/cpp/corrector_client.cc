#include "client/cpp/corrector_client.h"

#include <atomic>
#include <optional>

#include "absl/time/clock.h"
#include "base/status.h"
#include "client/cpp/ring_pool.h"
#include "client/cpp/token_ranges.h"

namespace memshift {
namespace {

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
      sent_ += header_->plan().layout().state_rows();
      StartLayer(0);
      return reader_.on_header(*header_);
    }
    if (header_ && !trailer_) {
      const bool whole = sent_ == 0 || layer_ == header_->plan().layout().layers();
      if (message.has_block() && !whole) return TakeBlock(message.block());
      if (message.has_page_part() && whole && reader_.on_page_part)
        return reader_.on_page_part(std::move(*message.mutable_page_part()));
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
  void StartLayer(int layer) {
    layer_ = layer;
    token_ = layer < header_->skipped_rows_size() ? std::max(header_->skipped_rows(layer), 0) : 0;
  }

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
    token_ += block.tokens();
    if (token_ == sent_) StartLayer(layer_ + 1);
    return absl::OkStatus();
  }

  const PrefillReader& reader_;
  SharedRing* const ring_;
  std::optional<v1::PrefillHeader> header_;
  std::optional<v1::PrefillTrailer> trailer_;
  std::shared_ptr<const std::byte> device_memory_;
  bool device_refused_ = false;
  int sent_ = 0;  // rows in each layer, with those that it skips
  int layer_ = 0;
  int token_ = 0;
  uint64_t blocks_ = 0;
};

}  // namespace

struct CorrectorClient::Transfers {
  RingPool rings;
  // After a failure the corrector likely has a GPU that this process cannot reach.
  std::atomic<int64_t> next_device_try = 0;  // in Unix seconds
};

CorrectorClient::CorrectorClient(const Endpoint& server, const CorrectorClientOptions& options)
    : rpc_(server), options_(options), transfers_(std::make_shared<Transfers>()) {}

RpcClient::Terms CorrectorClient::terms(const Interrupt& interrupt) const {
  return {absl::Now() + options_.timeout, tenant_, interrupt};
}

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
  return Plan(request);
}

absl::StatusOr<v1::PlanResponse> CorrectorClient::Plan(const v1::PlanRequest& request) const {
  return rpc_.Ask<v1::PlanResponse>(terms(), request);
}

absl::StatusOr<v1::WarmResponse> CorrectorClient::Warm(const v1::WarmRequest& request) const {
  return rpc_.Ask<v1::WarmResponse>(terms(), request);
}

absl::StatusOr<v1::StageResponse> CorrectorClient::Stage(const v1::StageRequest& request,
                                                         const Interrupt& interrupt) const {
  return rpc_.Ask<v1::StageResponse>(terms(interrupt), request);
}

absl::StatusOr<bool> CorrectorClient::Release(const v1::StagedKv& kv, int answer_tokens) const {
  v1::ReleaseRequest request;
  *request.mutable_kv() = kv;
  request.set_answer_tokens(answer_tokens);
  ASSIGN_OR_RETURN(const auto response, rpc_.Ask<v1::ReleaseResponse>(
                                            {absl::Now() + kReleaseTimeout, tenant_}, request));
  return response.loaded();
}

absl::StatusOr<v1::PrefillTrailer> CorrectorClient::Prefill(v1::PrefillRequest request,
                                                            const PrefillReader& reader) const {
  std::unique_ptr<SharedRing> ring = options_.shared_memory ? transfers_->rings.Take() : nullptr;
  if (ring != nullptr) {
    request.mutable_shared_ring()->set_name(ring->name());
    request.mutable_shared_ring()->set_nonce(ring->nonce());
  }
  const int64_t now = absl::ToUnixSeconds(absl::Now());
  request.set_takes_cuda_ipc(reader.open_device_memory && now >= transfers_->next_device_try);
  StreamChecker checker(reader, ring.get());
  v1::PrefillResponse message;
  const absl::Status status = rpc_.Download(terms(reader.interrupt), request, message,
                                            [&] { return checker.Take(message); });
  if (ring != nullptr) {
    using enum RingPool::Outcome;
    transfers_->rings.Give(std::move(ring), checker.ring_refused() ? kRefused
                                            : status.ok()          ? kDrained
                                                                   : kBroken);
  }
  if (checker.device_refused()) {
    transfers_->next_device_try = now + kDeviceRetrySeconds;
    PrefillReader on_host = reader;
    on_host.open_device_memory = nullptr;
    return Prefill(std::move(request), on_host);
  }
  RETURN_IF_ERROR(status);
  return checker.Finish();
}

}  // namespace memshift
