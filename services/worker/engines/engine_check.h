#pragma once

#include <optional>
#include <stop_token>
#include <string>
#include <thread>

#include "base/mutex.h"
#include "core/model/model_text.h"
#include "services/worker/engines/engine_costs.h"

namespace memshift {

// An engine does not tell its weights, so this compares what it and the corrector predict for a few
// prompts. Returns the corrector's fingerprint, or FAILED_PRECONDITION if the corrector, the engine
// and `model` are not one model.
absl::StatusOr<std::string> CheckSameModel(const ModelText& model, KvStager& corrector,
                                           Connector& connector, const EngineIdentity& engine,
                                           const Interrupt& interrupt);

// FAILED_PRECONDITION unless a prepared engine loads staged KV, and predicts from it what the
// corrector does. Two checkpoints can agree on every prediction, and still lay out KV differently.
// For K-quants this alone tells the weights apart.
absl::Status CheckHandOver(const ModelText& model, KvStager& corrector, Connector& connector,
                           const EngineIdentity& engine, const Interrupt& interrupt);

// Remembers that an engine and a corrector run one model, until either seems to have changed.
// Threads may share one.
class EngineCheck {
 public:
  // `costs` are measured for each engine that passes, unless they are null.
  EngineCheck(const ModelText& model, KvStager& corrector, Connector& connector, EngineCosts* costs)
      : model_(model), corrector_(corrector), connector_(connector), costs_(costs) {}

  // FAILED_PRECONDITION if the engine must not be used. `fingerprint` is the corrector's, or empty
  // if it has not been heard from. `interrupt` ends only the wait, since a check may take longer
  // than any one caller has.
  absl::StatusOr<EngineIdentity> Run(const std::string& fingerprint, const Interrupt& interrupt);

 private:
  // Returns the corrector's fingerprint.
  absl::StatusOr<std::string> Check(const EngineIdentity& engine, const std::stop_token& stop);

  const ModelText& model_;
  KvStager& corrector_;
  Connector& connector_;
  EngineCosts* const costs_;

  Mutex mutex_;
  std::optional<EngineIdentity> checking_ GUARDED_BY(mutex_);
  std::optional<EngineIdentity> checked_ GUARDED_BY(mutex_);
  std::string fingerprint_ GUARDED_BY(mutex_);
  absl::Status verdict_ GUARDED_BY(mutex_);
  absl::Time judged_ GUARDED_BY(mutex_);
  std::jthread checker_ GUARDED_BY(mutex_);  // last, so that it ends first
};

}  // namespace memshift
