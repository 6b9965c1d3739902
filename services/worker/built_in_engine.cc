#include "services/worker/built_in_engine.h"

#include "base/secret.h"
#include "services/worker/built_in_decoding.h"

namespace memshift {
namespace {

// A worker does not hear when a session is deleted, and sending its rows again is cheap.
constexpr absl::Duration kLongestHold = absl::Minutes(5);

// A session goes where its rows are, and a user where their chunks and prefixes are.
std::string PlacementKey(const ChatRequest& request) {
  const std::string name = request.prefill.prompt().user() + request.prefill.session().id();
  return name.empty() ? NewSecret() : request.tenant + name;
}

class BuiltInEngine final : public Engine {
 public:
  BuiltInEngine(const Runtime& runtime, const WorkerOptions& options, const Peers& correctors,
                std::unique_ptr<KvPool> pool)
      : runtime_(runtime),
        correctors_(correctors),
        pool_(std::move(pool), std::min(options.session_ttl, kLongestHold)),
        imports_(options.transfer == "auto" && runtime.backend->traits().has_own_memory
                     ? std::make_unique<DeviceImports>(runtime.backend->device(0))
                     : nullptr) {}

  absl::StatusOr<std::unique_ptr<Decoding>> Begin(const ChatRequest& request,
                                                  const Interrupt& interrupt,
                                                  PromptReport& report) override {
    return correctors_.Try(
        PlacementKey(request), [&](const Peer& peer) -> absl::StatusOr<std::unique_ptr<Decoding>> {
          auto decoding = std::make_unique<BuiltInDecoding>(runtime_, pool_, request, interrupt);
          ASSIGN_OR_RETURN(
              report, decoding->Prefill(peer.corrector.ForTenant(request.tenant), imports_.get()));
          return decoding;
        });
  }

  absl::Status Readiness() override {
    const auto peer = correctors_.Any();
    if (peer->corrector.Connected(absl::Milliseconds(250))) return absl::OkStatus();
    return Unavailable("cannot reach the corrector at {}", peer->endpoint.address);
  }

  void Forget(
      const std::function<bool(const std::string&, const std::string&)>& concerned) override {
    pool_.held().DropWhere([&](const HeldTurns::Key& key) { return concerned(key[0], key[1]); });
  }

  int64_t KvBytes() override {
    const RowAllocator& rows = pool_.kv().rows();
    return pool_.kv().shape().token_bytes() * (rows.capacity() - rows.available());
  }

 private:
  const Runtime& runtime_;
  const Peers& correctors_;
  DecodePool pool_;
  const std::unique_ptr<DeviceImports> imports_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Engine>> MakeBuiltInEngine(const Runtime& runtime,
                                                          const WorkerOptions& options,
                                                          const Peers& correctors) {
  ASSIGN_OR_RETURN(auto pool, KvPool::Create(*runtime.backend, runtime.config.kv(),
                                             runtime.PoolRows(options.kv_pool)));
  return std::make_unique<BuiltInEngine>(runtime, options, correctors, std::move(pool));
}

}  // namespace memshift
