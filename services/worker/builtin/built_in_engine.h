#pragma once

#include <memory>

#include "services/common/corrector_api.h"
#include "services/worker/engine.h"

namespace memshift {

// Decodes with this process's model, in the source's pool. The arguments must outlive the result.
std::unique_ptr<Engine> MakeBuiltInEngine(const Runtime& runtime, KvSource& source);

}  // namespace memshift
