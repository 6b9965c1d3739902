// The one symbol of a back end that is loaded on demand. A module comes from the same build as the
// program that loads it.
#pragma once

#include "kernels/backends.h"

// NOT_FOUND if the machine has no such device.
extern "C" __attribute__((visibility("default"))) void MemshiftOpenBackend(
    const memshift::BackendOptions& options,
    absl::StatusOr<std::unique_ptr<memshift::Backend>>* result);
