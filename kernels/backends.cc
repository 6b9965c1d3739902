#include "kernels/backends.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/status.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/module.h"

namespace memshift {
namespace {

// The module is never unloaded: CUDA's threads may outlive a back end.
absl::StatusOr<std::unique_ptr<Backend>> OpenCuda(const BackendOptions& options) {
  std::string path = options.cuda_module;
  if (path.empty()) {
    // The module's libraries take 250 MB, which a host without a driver is spared.
    if (dlopen("libcuda.so.1", RTLD_LAZY) == nullptr)
      return NotFound("no NVIDIA driver is installed");
    std::error_code ignored;
    path = std::filesystem::read_symlink("/proc/self/exe", ignored).parent_path().parent_path() /
           "lib/libmemshift_cuda.so";
  }
  void* module = dlopen(path.c_str(), RTLD_NOW);
  void* entry = module == nullptr ? nullptr : dlsym(module, "MemshiftOpenBackend");
  if (entry == nullptr) {
    return NotFound("cannot load the CUDA back end, which is built where nvcc is: {}", dlerror());
  }
  absl::StatusOr<std::unique_ptr<Backend>> backend;
  reinterpret_cast<decltype(&MemshiftOpenBackend)>(entry)(options, &backend);
  return backend;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Backend>> OpenBackend(const BackendOptions& options) {
  CpuOptions cpu{.ranks = options.ranks, .threads = options.threads};
  if (options.device == "cpu") return MakeCpuBackend(cpu);
  auto cuda = OpenCuda(options);
  if (options.device == "cuda" || !absl::IsNotFound(cuda.status())) return cuda;
  cpu.remark = Message(cuda.status());
  return MakeCpuBackend(cpu);
}

}  // namespace memshift
