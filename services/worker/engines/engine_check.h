#pragma once

#include <optional>
#include <string>

#include "base/mutex.h"
#include "core/model/model_text.h"
#include "services/worker/engines/connector.h"

namespace memshift {

// Remembers that an engine and a corrector run one model, until either seems to have changed.
// Threads may share one.
class EngineCheck {
 public:
  EngineCheck(const ModelText& model, KvStager& corrector, Connector& connector)
      : model_(model), corrector_(corrector), connector_(connector) {}

  // FAILED_PRECONDITION if the engine must not be used. `fingerprint` is the corrector's, or empty
  // if it has not been heard from.
  absl::StatusOr<EngineIdentity> Run(const std::string& fingerprint, const Interrupt& interrupt);

 private:
  const ModelText& model_;
  KvStager& corrector_;
  Connector& connector_;

  Mutex mutex_;
  bool checking_ GUARDED_BY(mutex_) = false;
  std::optional<EngineIdentity> checked_ GUARDED_BY(mutex_);
  std::string fingerprint_ GUARDED_BY(mutex_);
  absl::Status verdict_ GUARDED_BY(mutex_);
  absl::Time judged_ GUARDED_BY(mutex_);
};

}  // namespace memshift
