#pragma once

#include <memory>
#include <string>

#include "kernels/device.h"

namespace memshift {

struct BackendOptions {
  std::string device = "auto";  // "auto", "cpu" or "cuda"
  int ranks = 1;
  int threads = 0;  // of the CPU back end; 0 takes every core
};

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options);

}  // namespace memshift
