#pragma once

#include "core/schedule/scheduler.h"

namespace memshift {

// Runs passes on a GPU, so that no request waits for a kernel to load, for a workspace to grow or,
// with `decodes`, for a decode's graph to be captured. It does nothing on a CPU, or for a hybrid.
absl::Status WarmUp(Scheduler& scheduler, KvPool& pool, bool decodes);

}  // namespace memshift
