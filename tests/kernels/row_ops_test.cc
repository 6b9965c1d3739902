#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

using RowOps = DeviceTest;
TEST_ON_EVERY_BACKEND(RowOps);

constexpr int kWidths[] = {8, 72, 576, 2056};

void Normalize(double* row, const Bf16* weight, int width, double epsilon) {
  const double squares = std::inner_product(row, row + width, row, 0.0);
  for (int i = 0; i < width; ++i) row[i] *= Value(weight[i]) / std::sqrt(squares / width + epsilon);
}

TEST_P(RowOps, NormalizeTakesOnlyItsColumns) {
  for (const int width : kWidths) {
    const auto start = Random(19 * (width + 24), 3);
    const auto weight = Random(width);
    std::vector<double> expected = Values(start);
    for (int row = 0; row < 19; ++row)
      Normalize(&expected[row * (width + 24) + 16], weight.data(), width, 0.5);
    Bf16* rows = Upload(start);
    Execute(NormalizeOp{{rows, 19, width + 24}, 16, width, Upload(weight), 0.5F});
    EXPECT_TRUE(AllClose(Download(rows, start.size()), expected)) << width;
  }
}

TEST_P(RowOps, AddNormAddsThenNormalizesEvenOverItsOwnInput) {
  for (const int width : kWidths) {
    for (const int rows : {1, 19}) {
      const bool adds = rows > 1;
      const auto start = RandomFloats(rows * width, 3);
      const auto delta = Random(start.size());
      const auto weight = Random(width);
      std::vector<double> sum = Values(start);
      for (size_t i = 0; adds && i < sum.size(); ++i) sum[i] += Value(delta[i]);
      std::vector<double> normed = sum;
      for (int row = 0; row < rows; ++row)
        Normalize(&normed[row * width], weight.data(), width, 0.5);

      float* hidden = Upload(start);
      Bf16* out = Upload(delta);
      Execute(AddNormOp{{hidden, rows, width},
                        {adds ? out : nullptr, rows, width},
                        Upload(weight),
                        {out, rows, width},
                        0.5F});
      EXPECT_TRUE(AllClose(Download(hidden, sum.size()), sum, 1e-6)) << width;
      EXPECT_TRUE(AllClose(Download(out, sum.size()), normed)) << width;
    }
  }
}

TEST_P(RowOps, NormalizeHeadsLeavesTheValuesAlone) {
  for (const HeadShape& shape : HeadShapes()) {
    const int dim = shape.head_dim;
    const auto start = Random(19 * shape.qkv_width(), 2);
    const auto query_weight = Random(dim);
    const auto key_weight = Random(dim);
    std::vector<double> expected = Values(start);
    for (int row = 0; row < 19; ++row) {
      for (int head = 0; head < shape.query_heads + shape.kv_heads; ++head) {
        Normalize(&expected[row * shape.qkv_width() + head * dim],
                  (head < shape.query_heads ? query_weight : key_weight).data(), dim, 1e-6);
      }
    }
    Bf16* qkv = Upload(start);
    Execute(NormalizeHeadsOp{qkv, Upload(query_weight), Upload(key_weight), 19, shape, 1e-6F});
    EXPECT_TRUE(AllClose(Download(qkv, start.size()), expected)) << dim;
  }
}

TEST_P(RowOps, RotateAndStoreWritesOnlyItsOwnSlots) {
  for (const HeadShape& shape : HeadShapes()) {
    constexpr int kRows = 19;
    const int dim = shape.head_dim;
    const int width = shape.kv_width();
    const auto start = Random(kRows * shape.qkv_width());
    const auto rope = RandomFloats(99 * dim);
    const auto positions = Scattered(kRows, 99);
    const auto slots = Scattered(kRows, 40);
    const auto old_pool = Random(40 * width);
    std::vector<double> expected = Values(start);
    std::vector<double> sides[kSides] = {Values(old_pool), Values(old_pool)};
    for (int row = 0; row < kRows; ++row) {
      const float* angles = &rope[positions[row] * dim];
      for (int head = 0; head < shape.query_heads; ++head) {
        Rotate(&expected[row * shape.qkv_width() + head * dim], angles, dim);
      }
      for (int side = 0; side < kSides; ++side) {
        std::copy_n(&expected[shape.KvOffset(row, side, 0)], width,
                    &sides[side][slots[row] * width]);
      }
      for (int head = 0; head < shape.kv_heads; ++head) {
        Rotate(&sides[kKey][slots[row] * width + head * dim], angles, dim);
      }
    }
    Bf16* qkv = Upload(start);
    const KvLayer pool{{Upload(old_pool), Upload(old_pool)}};
    Execute(
        RotateAndStoreOp{qkv, Upload(positions), Upload(slots), Upload(rope), pool, kRows, shape});
    EXPECT_TRUE(AllClose(Download(qkv, start.size()), expected)) << dim;
    for (int side = 0; side < kSides; ++side) {
      EXPECT_TRUE(AllClose(Download(pool.sides[side], old_pool.size()), sides[side])) << dim;
    }
  }
}

double Activated(Activation activation, double gate, double up) {
  if (activation == Activation::kSilu) return gate / (1 + std::exp(-gate)) * up;
  if (activation == Activation::kGelu)
    return gate / 2 * (1 + std::tanh(std::sqrt(2 / M_PI) * (gate + 0.044715 * std::pow(gate, 3)))) *
           up;
  gate = std::min(gate, 7.0);
  return gate / (1 + std::exp(-1.702 * gate)) * (std::clamp(up, -7.0, 7.0) + 1);
}

TEST_P(RowOps, ActivationsHoldAtExtremeGates) {
  for (const Activation activation :
       {Activation::kSilu, Activation::kGelu, Activation::kClampedSilu}) {
    for (const int width : kWidths) {
      auto in = Random(19 * 2 * width, 4);
      in[0] = ToBf16(-3000);
      in[1] = ToBf16(3000);
      std::vector<double> expected;
      for (int row = 0; row < 19; ++row) {
        for (int i = row * 2 * width; i < (row * 2 + 1) * width; ++i) {
          expected.push_back(Activated(activation, Value(in[i]), Value(in[i + width])));
        }
      }
      Bf16* out = Upload(Random(expected.size()));
      Execute(ActivateOp{{Upload(in), 19, 2 * width}, {out, 19, width}, activation});
      EXPECT_TRUE(AllClose(Download(out, expected.size()), expected, kBf16Step + 1e-4)) << width;
    }
  }
}

TEST_P(RowOps, GatherPicksRows) {
  for (const int width : kWidths) {
    const auto in = Random(30 * width);
    const auto indices = Scattered(19, 30);
    std::vector<Bf16> expected;
    for (const int index : indices) {
      expected.insert(expected.end(), &in[index * width], &in[index * width] + width);
    }
    Bf16* out = Upload(Random(expected.size()));
    Execute(GatherOp{BytesOf<const Bf16>({Upload(in), 30, width}), Upload(indices),
                     BytesOf<Bf16>({out, 19, width})});
    EXPECT_EQ(Download(out, expected.size()), expected);
  }
}

TEST_P(RowOps, MatMulMatchesPlainSums) {
  for (const auto& [outputs, inputs] : {std::pair{8, 8}, {200, 72}, {136, 584}}) {
    const auto weights = Random(outputs * inputs, 1 / std::sqrt(inputs));
    const auto bias = Random(outputs);
    const auto biased = Must(device().MakeMatrix({weights.data(), bias.data(), outputs, inputs}));
    const auto wide =
        Must(device().MakeMatrix({weights.data(), nullptr, outputs, inputs, DataType::kFloat}));
    for (const int rows : kAwkwardSizes) {
      const auto in = Random(rows * inputs);
      std::vector<double> expected(rows * outputs);
      for (size_t i = 0; i < expected.size(); ++i) {
        for (int k = 0; k < inputs; ++k) {
          expected[i] +=
              Value(in[i / outputs * inputs + k]) * Value(weights[i % outputs * inputs + k]);
        }
      }
      float* floats = Upload(RandomFloats(expected.size()));
      Execute(MatMulOp{
          wide.get(), {Upload(in), rows, inputs}, MatrixView<float>{floats, rows, outputs}});
      EXPECT_TRUE(AllClose(Download(floats, expected.size()), expected, 1e-4, 1e-4)) << rows;

      for (size_t i = 0; i < expected.size(); ++i) expected[i] += Value(bias[i % outputs]);
      Bf16* out = Upload(Random(expected.size()));
      Execute(
          MatMulOp{biased.get(), {Upload(in), rows, inputs}, MatrixView<Bf16>{out, rows, outputs}});
      EXPECT_TRUE(AllClose(Download(out, expected.size()), expected, kBf16Step, 1e-4)) << rows;
    }
  }
}

TEST_P(RowOps, RowsTravelToScatteredSlotsAndBack) {
  for (const int rows : kAwkwardSizes) {
    for (const int stride : {24, 40, 27}) {
      auto slots = Scattered(rows, rows + 5);
      if (rows == 99) std::ranges::sort(slots);
      auto packed = Random(rows * 24);
      auto expected = Random((rows + 5) * stride);
      Bf16* scattered = Upload(expected);
      for (int row = 0; row < rows; ++row) {
        std::copy_n(&packed[row * 24], 24, &expected[slots[row] * stride]);
      }
      RowTransfer transfer{reinterpret_cast<std::byte*>(scattered),
                           stride * sizeof(Bf16),
                           slots,
                           reinterpret_cast<std::byte*>(packed.data()),
                           48,
                           48};
      Must(device().WriteRows(transfer));
      EXPECT_EQ(Download(scattered, expected.size()), expected);
      std::vector<Bf16> back(packed.size());
      transfer.packed = reinterpret_cast<std::byte*>(back.data());
      Must(device().ReadRows(transfer));
      EXPECT_EQ(back, packed);
    }
  }
}

TEST_P(RowOps, LackOfMemoryIsAnErrorThatPasses) {
  EXPECT_THAT(device().Allocate(size_t{1} << 50), FailsWith(ResourceExhausted, "memory"));
  const auto values = Random(99);
  EXPECT_EQ(Download(Upload(values), 99), values);
}

}  // namespace
}  // namespace memshift
