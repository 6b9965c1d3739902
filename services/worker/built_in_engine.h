#pragma once

#include <memory>
#include <string>

#include "core/model/runtime.h"
#include "services/common/peers.h"
#include "services/worker/engine.h"
#include "services/worker/options.h"

namespace memshift {

// Takes the corrector's stream into a pool of its own, and decodes with this process's model.
absl::StatusOr<std::unique_ptr<Engine>> MakeBuiltInEngine(const Runtime& runtime,
                                                          const WorkerOptions& options,
                                                          const Peers& correctors);

}  // namespace memshift
