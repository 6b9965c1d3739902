#pragma once

#include <memory>

#include "services/common/corrector_api.h"
#include "services/common/peers.h"
#include "services/worker/options.h"

namespace memshift {

// KV from correctors in other processes, in a pool of the worker's own.
absl::StatusOr<std::unique_ptr<KvSource>> MakeRemoteKv(const Runtime& runtime,
                                                       const WorkerOptions& options,
                                                       const Peers& correctors);

}  // namespace memshift
