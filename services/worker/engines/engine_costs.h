#pragma once

#include "core/model/model_text.h"
#include "services/common/costs.h"
#include "services/worker/engines/connector.h"

namespace memshift {

// How long an engine takes to its first token, by itself and with staged KV. Threads may share one.
class EngineCosts {
 public:
  EngineCosts(const ModelText& model, KvStager& corrector, Connector& connector)
      : model_(model), corrector_(corrector), connector_(connector) {}

  // Starts over with a new engine. It times ever longer prompts both ways, for a few seconds, which
  // also shows the corrector its own speed. What was measured before a failure counts.
  absl::Status Calibrate(const EngineIdentity& engine, const Interrupt& interrupt);

  // The connector's Complete. It is timed if the engine's cache can hold nothing of the prompt.
  absl::StatusOr<StartedCompletion> Complete(const Completion& completion, bool is_uncached);

  v1::EngineCosts Describe() const;

 private:
  const ModelText& model_;
  KvStager& corrector_;
  Connector& connector_;
  CostCurve prefill_;
  CostCurve load_;
};

}  // namespace memshift
