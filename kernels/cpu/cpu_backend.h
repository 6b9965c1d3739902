#pragma once

#include <memory>

#include "kernels/device.h"

namespace memshift {

struct CpuOptions {
  // Ranks take turns on the same cores: more than one is for checking the split, not for speed.
  int ranks = 1;
  // 0 means OpenMP's default: OMP_NUM_THREADS, or else every core.
  int threads = 0;
  // False multiplies in float even where the CPU has bf16.
  bool allow_bf16 = true;
  // False never rounds a product's inputs to whole numbers, as a GPU never does.
  bool allow_integers = true;
  std::string remark;  // for BackendTraits
};

std::unique_ptr<Backend> MakeCpuBackend(const CpuOptions& options = {});

}  // namespace memshift
