#include "services/worker/builtin/remote_kv.h"

#include <spdlog/spdlog.h>

#include "absl/time/clock.h"
#include "base/cache.h"
#include "services/worker/builtin/kv_receiver.h"

namespace memshift {
namespace {

// A worker does not hear when a session is deleted, and sending its rows again is cheap.
constexpr absl::Duration kLongestHold = absl::Minutes(5);
// A client waits for the end of its answer meanwhile.
constexpr absl::Duration kKeepTimeout = absl::Seconds(2);

// A session goes where its rows are, a user where their chunks and prefixes are, and any other
// conversation where its first question went.
std::string PlacementKey(const std::string& tenant, const v1::PrefillRequest& request) {
  const std::string name = request.prompt().user() + request.session().id();
  const auto& messages = request.prompt().chat().messages();
  const auto question = std::ranges::find(messages, "user", &v1::ChatMessage::role);
  return tenant +
         (!name.empty() || question == messages.end() ? name : question->SerializeAsString());
}

std::string Sized(const std::string& name) { return fmt::format("{}:{}", name.size(), name); }

class RemoteKv final : public KvSource {
 public:
  RemoteKv(const Runtime& runtime, const WorkerOptions& options, const Peers& correctors,
           std::unique_ptr<KvPool> pool)
      : runtime_(runtime),
        correctors_(correctors),
        pool_(std::move(pool)),
        imports_(options.transfer == "auto" && runtime.backend->traits().has_own_memory
                     ? std::make_unique<DeviceImports>(runtime.backend->device(0))
                     : nullptr),
        expiry_(absl::Seconds(1), [this, life = std::min(options.session_ttl, kLongestHold)] {
          held_.DropUnusedSince(absl::Now() - life);
        }) {}

  Evictor& pool() override { return evictor_; }

  absl::StatusOr<DeliveredKv> Prefill(const Caller& caller, v1::PrefillRequest request,
                                      int spare_rows) override {
    request.set_internal_key_order(true);
    return correctors_.Try(PlacementKey(caller.tenant, request), [&](const Peer& peer) {
      return PrefillAt(peer, caller, request, spare_rows);
    });
  }

  absl::StatusOr<v1::PlanResponse> Plan(const Caller& caller,
                                        const v1::PlanRequest& request) override {
    return correctors_.Try(caller.tenant + request.prompt().user(), [&](const Peer& peer) {
      return peer.corrector->ForTenant(caller.tenant).Plan(request.prompt(), request.session());
    });
  }

  int HeldRows() override { return pool_->rows().capacity() - pool_->rows().available(); }

  absl::Status Readiness() override {
    const auto peer = correctors_.Any();
    if (peer->corrector->Connected(absl::Milliseconds(250))) return absl::OkStatus();
    return Unavailable("cannot reach the corrector at {}", peer->address);
  }

  // Any user may have read a space, and a request without a user may have quoted anybody.
  void Forget(const v1::NoteEvent* erasure) override {
    if (erasure == nullptr) return held_.Clear();
    const std::string tenant = Sized(erasure->tenant());
    held_.EraseWhere(
        {erasure->owner().has_space() ? tenant : tenant + Sized(erasure->owner().user())});
    held_.EraseWhere({tenant + Sized("")});
  }

 private:
  absl::StatusOr<DeliveredKv> PrefillAt(const Peer& peer, const Caller& caller,
                                        v1::PrefillRequest request, int spare_rows) {
    const std::string key =
        Sized(caller.tenant) + Sized(request.prompt().user()) + request.session().id();
    std::vector<PageRows::Handle> pages;
    if (const auto held = held_.Find(key)) {
      request.mutable_session()->set_held_version(held->version);
      pages = held->pages;
      for (const auto& page : pages) request.mutable_session()->add_held_pages(page->id());
    }
    const auto find_held = [&] {
      const auto held = held_.Find(key);
      return held != nullptr && held->version == request.session().held_version() ? held : nullptr;
    };
    KvReceiver receiver(runtime_, evictor_, caller, spare_rows, find_held, std::move(pages));
    const CorrectorClient corrector = peer.corrector->ForTenant(caller.tenant);
    auto delivered = receiver.Receive(corrector, request, imports_.get());
    if (absl::IsAborted(delivered.status()) && request.has_session()) {
      request.mutable_session()->clear_held_version();
      delivered = receiver.Receive(corrector, request, imports_.get());
    }
    RETURN_IF_ERROR(delivered.status());

    if (runtime_.config.is_hybrid()) return delivered;  // It has no turns, and keeps no answers.

    v1::AnswerHeader header;
    header.set_session_version(receiver.header().session().version());
    if (request.has_session()) {
      Hold(key, header.session_version(), delivered->kv);
      request.mutable_prompt()->clear_chat();
    }
    request.set_plan_hash(receiver.header().plan().plan_hash());
    *header.mutable_prefill() = std::move(request);
    delivered->keep_answer = [this, rpc = *peer.rpc, tenant = caller.tenant,
                              header = std::move(header)](const AnswerKv& answer) {
      if (header.prefill().reuse().mode() == v1::MODE_FULL) return;
      const absl::Status status = SendAnswer(rpc, tenant, header, answer);
      if (!status.ok()) spdlog::debug("an answer's KV was not kept: {}", Message(status));
    };
    return delivered;
  }

  // All under no tenant, since losing a turn costs only its transfer.
  void Hold(const std::string& key, const std::string& version, const PromptKv& kv) {
    auto turn = std::make_shared<HeldTurn>(
        HeldTurn{version, kv.live, kv.rows.Share(0, kv.live.size()), kv.paged.pages});
    turn->rows.SetIdle(true);
    held_.Erase(key);
    held_.Insert("", key, std::move(turn), kv.live.size());
  }

  absl::Status SendAnswer(const RpcClient& rpc, const std::string& tenant,
                          const v1::AnswerHeader& about, const AnswerKv& answer) const {
    v1::KeepAnswerRequest message;
    v1::AnswerHeader& header = *message.mutable_header() = about;
    header.mutable_token_ids()->Add(answer.tokens.begin(), answer.tokens.end());
    header.set_rows(answer.rows.size());
    header.set_is_exact(answer.is_exact);
    const KvShape& shape = pool_->shape();
    const int step = kMaxBlockBytes / (shape.token_bytes() / shape.layers);
    int layer = 0;
    int first = 0;
    const auto refill = [&] {
      if (layer == shape.layers) return false;
      const KvBlock block{
          layer,
          answer.rows.slots().subspan(first, std::min(step, answer.rows.size() - first)),
          {0, shape.heads}};
      v1::KvBlock& sent = *message.mutable_block();
      sent.set_layer(layer);
      sent.set_first_token(first);
      sent.set_tokens(block.slots.size());
      sent.mutable_data()->resize(pool_->BlockBytes(block));
      first = (first + sent.tokens()) % answer.rows.size();
      if (first == 0) ++layer;
      return pool_->Read(block, reinterpret_cast<std::byte*>(sent.mutable_data()->data())).ok();
    };
    v1::KeepAnswerResponse response;
    return rpc.Upload({absl::Now() + kKeepTimeout, tenant}, message, refill, response);
  }

  const Runtime& runtime_;
  const Peers& correctors_;
  const std::unique_ptr<KvPool> pool_;
  Cache<const HeldTurn> held_;
  Evictor evictor_{*pool_,
                   {{[this] { return held_.holdings(); },
                     [this](const std::string&) { return held_.EvictOne(); }}}};
  const std::unique_ptr<DeviceImports> imports_;
  Ticker expiry_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<KvSource>> MakeRemoteKv(const Runtime& runtime,
                                                       const WorkerOptions& options,
                                                       const Peers& correctors) {
  ASSIGN_OR_RETURN(auto pool, KvPool::Create(*runtime.backend, runtime.config.kv(),
                                             runtime.PoolRows(options.kv_pool)));
  return std::make_unique<RemoteKv>(runtime, options, correctors, std::move(pool));
}

}  // namespace memshift
