#pragma once

#include <string>

#include "core/model/model_text.h"
#include "services/worker/engines/connector.h"

namespace memshift {

// An engine does not tell its weights, so this compares what it and the corrector predict for a few
// prompts. Returns the corrector's fingerprint, or FAILED_PRECONDITION if the corrector, the engine
// and `model` are not one model.
absl::StatusOr<std::string> CheckSameModel(const ModelText& model, KvStager& corrector,
                                           Connector& connector, const EngineIdentity& engine,
                                           const Interrupt& interrupt);

// FAILED_PRECONDITION unless a prepared engine loads staged KV, and predicts from it what the
// corrector does. Two checkpoints can agree on every prediction, and still lay out KV differently.
absl::Status CheckHandOver(KvStager& corrector, Connector& connector, const EngineIdentity& engine,
                           const Interrupt& interrupt);

}  // namespace memshift
