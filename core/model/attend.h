// The step of a forward pass that attends to both tiers of its sequences' rows.
#pragma once

#include <span>

#include "core/model/workspace.h"

namespace memshift {

// Fills `work.attended`, once a layer's KV is whole in the pool.
void QueueAttend(const Model& model, int rank, const Workspace& work, int layer, KvLayer kv);

// Sets each sequence's `paged_reads`, after the pass. There is a workspace for each rank.
absl::Status CountPagedReads(const Model& model, std::span<const Workspace> workspaces,
                             std::span<Sequence* const> batch);

}  // namespace memshift
