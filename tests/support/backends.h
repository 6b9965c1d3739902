#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "kernels/backends.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status.h"

namespace memshift {

// A test that runs once on each back end, and is skipped on one that this machine lacks.
class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { backend_ = OpenOrSkip(1); }

  static std::string SimulatorPath() {
    return std::filesystem::read_symlink("/proc/self/exe").replace_filename("libcuda_simulator.so");
  }

  static absl::StatusOr<std::unique_ptr<Backend>> Open(int ranks) {
    if (GetParam() == "cpu_f32") return MakeCpuBackend({.ranks = ranks, .allow_bf16 = false});
    if (GetParam() != "simulator") return OpenBackend({.device = GetParam(), .ranks = ranks});
    if (!std::filesystem::exists(SimulatorPath()))
      return NotFound("it is built only where nvcc is");
    return Must(OpenBackend({.device = "cuda", .ranks = ranks, .cuda_module = SimulatorPath()}));
  }

  // Multiplies in float, and rounds inputs only if the tested back end does.
  static std::unique_ptr<Backend> OpenReference() {
    return MakeCpuBackend({.allow_bf16 = false, .allow_integers = GetParam().starts_with("cpu")});
  }

  // Null, with the test marked as skipped, if the machine lacks the devices. Any other error fails.
  static std::unique_ptr<Backend> OpenOrSkip(int ranks) {
    auto backend = Open(ranks);
    if (!absl::IsNotFound(backend.status()) && !absl::IsInvalidArgument(backend.status())) {
      return Must(std::move(backend));
    }
    [&] { GTEST_SKIP() << Message(backend.status()); }();
    return nullptr;
  }

  std::unique_ptr<Backend> backend_;
};

#define TEST_ON_EVERY_BACKEND(Suite)                                                          \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "cpu_f32", "simulator", "cuda"), \
                           [](const auto& test) { return test.param; })

}  // namespace memshift
