#pragma once

#include <memory>
#include <string>

#include "core/model/model_text.h"
#include "services/common/corrector_api.h"
#include "services/worker/engine.h"
#include "services/worker/options.h"

namespace memshift {

absl::Status CheckEngineOptions(const EngineOptions& options);

// The model that a corrector runs. Waits for one that is starting.
absl::StatusOr<std::string> AskModelName(KvStager& corrector);

// Stages each prompt's KV in the corrector, hands it to vLLM or llama-server, and relays the
// answer. After any fault of that, the engine prefills the whole prompt itself. Neither need be up
// yet, but if both are, an engine of another model is refused at once.
absl::StatusOr<std::unique_ptr<Engine>> MakeOutsideEngine(const ModelText& model,
                                                          const EngineOptions& options,
                                                          KvStager& corrector);

}  // namespace memshift
