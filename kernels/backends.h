#pragma once

#include <memory>
#include <string>

#include "kernels/device.h"

namespace memshift {

struct BackendOptions {
  std::string device = "auto";  // "auto", "cpu" or "cuda"
  int ranks = 1;
  int threads = 0;          // of the CPU back end; 0 takes every core
  std::string cuda_module;  // Empty is lib/libmemshift_cuda.so, beside the program's folder.
  double timeout = 120;     // seconds after which a GPU that is still in one pass has failed
};

// "auto" takes the CPU where no GPU can be reached, and says why in the traits' remark.
absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options);

}  // namespace memshift
