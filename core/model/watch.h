// The steps of a forward pass that serve its sequences' Watch.
#pragma once

#include <span>

#include "core/model/workspace.h"

namespace memshift {

// Call once a layer's KV is whole in the pool.
void QueueWatch(const Model& model, int rank, const Workspace& work,
                std::span<const WatchedRows> watched, int layer, KvLayer kv);

// Adds one rank's share to each sequence's `watched`, after the pass.
absl::Status ReadWatch(const Model& model, int rank, const Workspace& work,
                       std::span<const WatchedRows> watched);

}  // namespace memshift
