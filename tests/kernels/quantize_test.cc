#include "kernels/cpu/quantize.h"

#include <cmath>

#include "kernels/cpu/vector_math.h"
#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

using Quantize = DeviceTest;
TEST_ON_EVERY_BACKEND(Quantize);

// It also checks that the padding is zero.
double SquaredError(const QuantizeOp& op) {
  double sum = 0;
  std::vector<float> row(op.head_dim);
  for (int index = 0; index < op.blocks(); ++index) {
    const ChunkBlock block = op.Coded(index);
    auto* end = reinterpret_cast<uint8_t*>(block.data) +
                ChunkBlockBytes(block.bits, op.tokens, op.head_dim);
    EXPECT_TRUE(std::all_of(block.Codes(op.tokens), end, std::logical_not()));
    for (int token = 0; token < op.tokens; ++token) {
      cpu::Math().decode(block, token, row.data());
      for (int c = 0; c < op.head_dim; ++c)
        sum += std::pow(row[c] - ToFloat(op.Plain(index).PlainRow(token)[c]), 2);
    }
  }
  return sum;
}

// Sums in another order may pick another of two steps that are as good.
TEST_P(Quantize, IsAsCloseAsOnTheHostAndLeavesNoByteUnwritten) {
  constexpr int kHeads = 4, kDim = 64;
  for (const int tokens : {1, 5, 91}) {
    std::vector<Bf16> values(kHeads * kSides * tokens * kDim);
    for (size_t i = 0; i < values.size(); ++i)
      values[i] = ToBf16(std::normal_distribution<float>(i % 8, 1 + i % kDim / 9.0F)(random_));
    for (const Codec codec : {Codec::kInt8, Codec::kInt4, Codec::kInt2}) {
      std::vector<std::byte> coded(kHeads * ChunkHeadBytes(codec, tokens, kDim), std::byte{0xff});
      QuantizeOp op{
          reinterpret_cast<std::byte*>(Upload(values)), Upload(coded), codec, tokens, kHeads, kDim};
      Must(device().Quantize(op));
      coded = Download(op.coded, coded.size());
      op.plain = reinterpret_cast<std::byte*>(values.data());
      op.coded = coded.data();
      const double error = SquaredError(op);
      cpu::Quantize(op);
      EXPECT_NEAR(error, SquaredError(op), 0.01 * error) << tokens;
    }
  }
}

}  // namespace
}  // namespace memshift
