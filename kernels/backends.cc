#include "kernels/backends.h"

#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"

namespace memshift {

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options) {
  if (options.device == "cuda") return Unimplemented("this build has no CUDA back end");
  return MakeCpuBackend({.ranks = options.ranks, .threads = options.threads});
}

}  // namespace memshift
