#pragma once

#include <mutex>
#include <optional>
#include <string>

#include "core/model/model_text.h"
#include "services/worker/outside/connector.h"

namespace memshift {

// Remembers that an engine and a corrector run one model, until either seems to have changed.
// Threads may share one.
class EngineCheck {
 public:
  EngineCheck(const ModelText& model, const CorrectorClient& corrector, Connector& connector)
      : model_(model), corrector_(corrector), connector_(connector) {}

  // FAILED_PRECONDITION if the engine must not be used. `fingerprint` is the corrector's, or empty
  // if it has not been heard from.
  absl::StatusOr<EngineIdentity> Run(const std::string& fingerprint, const Interrupt& interrupt);

 private:
  const ModelText& model_;
  const CorrectorClient& corrector_;
  Connector& connector_;

  std::timed_mutex mutex_;  // guards the rest
  std::optional<EngineIdentity> checked_;
  std::string fingerprint_;
  absl::Status verdict_;
  absl::Time judged_;
};

}  // namespace memshift
