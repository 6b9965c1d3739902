#pragma once

#include <memory>
#include <string>

#include "kernels/backends.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status.h"

namespace memshift {

// A test that runs once on each back end, and is skipped on one that this machine lacks.
class BackendTest : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    auto backend = Open(1);
    if (!backend.ok()) GTEST_SKIP() << Message(backend.status());
    backend_ = *std::move(backend);
  }

  static absl::StatusOr<std::unique_ptr<Backend>> Open(int ranks) {
    if (GetParam() == "cpu_f32") return MakeCpuBackend({.ranks = ranks, .allow_bf16 = false});
    return OpenBackend({.device = GetParam(), .ranks = ranks});
  }

  std::unique_ptr<Backend> backend_;
};

#define TEST_ON_EVERY_BACKEND(Suite)                                     \
  INSTANTIATE_TEST_SUITE_P(On, Suite, testing::Values("cpu", "cpu_f32"), \
                           [](const auto& test) { return test.param; })

}  // namespace memshift
