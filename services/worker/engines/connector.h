// What differs between outside engines.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "core/model/config.h"
#include "services/common/corrector_api.h"
#include "services/worker/engine.h"
#include "services/worker/options.h"

namespace memshift {

struct EngineIdentity {
  std::string model;    // what a request names
  std::string weights;  // changes with the engine's model, as far as the engine tells
  int context = 0;

  bool operator==(const EngineIdentity&) const = default;
};

struct Completion {
  const ChatRequest& request;  // for its decoding fields
  const Interrupt& interrupt;
  std::string model;
  std::span<const TokenId> tokens;
  int max_tokens = 1;
  std::string grammar;                     // a structural tag, or empty
  std::map<TokenId, std::string> spelled;  // the special tokens whose text is wanted

  const v1::StagedKv* kv = nullptr;  // without it the engine prefills
  int kv_rows = 0;                   // all of `tokens`, or all but the last
  bool pruned = false;               // `tokens` alone are not the prompt
  // Without `kv`: completions of one salt may share the engine's exact KV.
  std::string salt;
  // For the model check: unless 0, it seeds a change to the last bit of `kv`'s values. Only an
  // engine that rounds its activations coarsely needs that.
  uint32_t nudge = 0;
};

struct StartedCompletion {
  std::unique_ptr<Decoding> decoding;  // with its first token at hand
  // Unless this is OK, the engine has prefilled the tokens by itself.
  absl::Status hand_over;
  int loaded_tokens = 0;
};

// Threads may share a connector.
class Connector {
 public:
  virtual ~Connector() = default;

  virtual const char* transfer() const = 0;  // as a report names it
  virtual bool keeps_prefixes() const = 0;   // for later completions of the same salt
  virtual absl::StatusOr<EngineIdentity> Identify(const Interrupt& interrupt) = 0;
  // Learns how a new engine takes KV. FAILED_PRECONDITION if it cannot.
  virtual absl::Status Prepare(const Interrupt& /*interrupt*/) { return absl::OkStatus(); }
  // Releases the staged KV, also on failure. Fails if it is unknown what KV the engine has used.
  virtual absl::StatusOr<StartedCompletion> Complete(const Completion& completion) = 0;
};

// Stages a full prefill of a trial's tokens.
inline absl::StatusOr<v1::StageResponse> StageInFull(KvStager& corrector,
                                                     std::span<const TokenId> tokens,
                                                     const Interrupt& interrupt) {
  v1::StageRequest request;
  request.mutable_reuse()->set_mode(v1::MODE_FULL);
  *request.mutable_prompt()->mutable_segments()->add_parts()->mutable_tokens()->mutable_ids() = {
      tokens.begin(), tokens.end()};
  return corrector.Stage({.interrupt = interrupt}, request);
}

// The arguments must outlive the result.
std::unique_ptr<Connector> ConnectVllm(const EngineOptions& engine, const ModelConfig& config,
                                       KvStager& corrector);
std::unique_ptr<Connector> ConnectLlamaServer(const EngineOptions& engine,
                                              const ModelConfig& config, KvStager& corrector);

}  // namespace memshift
