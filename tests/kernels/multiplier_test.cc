// A back end picks one multiplier for this CPU. Here are all that it can run.
#include "kernels/cpu/multiplier.h"

#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

class Multipliers : public DeviceTest {
 protected:
  void SetUp() override {
    if (GetParam() != "floats" && !cpu::HasBf16()) GTEST_SKIP() << "this CPU has no bf16 products";
    backend_ = MakeCpuBackend();
    multiplier_ = GetParam() == "onednn"
                      ? cpu::MakeOneDnnMultiplier(device())
                      : cpu::MakePanelMultiplier(device(), GetParam() == "pairs");
  }

  std::unique_ptr<cpu::Multiplier> multiplier_;
};
INSTANTIATE_TEST_SUITE_P(In, Multipliers, testing::Values("floats", "pairs", "onednn"),
                         [](const auto& test) { return test.param; });

TEST_P(Multipliers, MatchPlainSumsAtEveryEdgeOfATile) {
  for (const auto& [outputs, inputs] : {std::pair{1, 2}, {33, 7}, {95, 70}}) {
    const auto weights = Random(outputs * inputs);
    const auto bias = Random(outputs);
    const auto matrix =
        Must(multiplier_->Pack({weights.data(), bias.data(), outputs, inputs, DataType::kFloat}));
    for (const int rows : {1, 2, 3, 4, 5, 6, 7, 8, 9, 17, 257}) {
      const auto in = Random(rows * inputs);
      std::vector<double> expected(rows * outputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        expected[i] = Value(bias[i % outputs]);
        for (int k = 0; k < inputs; ++k)
          expected[i] +=
              Value(in[i / outputs * inputs + k]) * Value(weights[i % outputs * inputs + k]);
      }
      std::vector<float> out = RandomFloats(expected.size());
      Must(multiplier_->Multiply(
          {matrix.get(), {in.data(), rows, inputs}, MatrixView<float>{out.data(), rows, outputs}}));
      EXPECT_TRUE(AllClose(out, expected, 1e-4, 1e-4)) << rows << " rows of " << inputs;
    }
  }
}

}  // namespace
}  // namespace memshift
