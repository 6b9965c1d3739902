#include "kernels/chunk_layout.h"
#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

using SessionOps = DeviceTest;
TEST_ON_EVERY_BACKEND(SessionOps);

constexpr int kSessionPoolRows = 400;

TEST_P(SessionOps, MeanQueriesLeavesOutKeysAndValues) {
  for (const HeadShape& shape : HeadShapes()) {
    for (const int rows : kAwkwardSizes) {
      const auto qkv = Random(rows * shape.qkv_width());
      std::vector<double> expected(shape.query_width());
      for (int row = 0; row < rows; ++row) {
        for (int i = 0; i < expected.size(); ++i)
          expected[i] += Value(qkv[row * shape.qkv_width() + i]) / rows;
      }
      const MeanQueriesOp op{Upload(qkv), Upload(RandomFloats(expected.size())), rows, shape};
      Execute(op);
      EXPECT_TRUE(AllClose(Download(op.mean, expected.size()), expected, 1e-4));
    }
  }
}

TEST_P(SessionOps, SumKeysAddsEveryHeadOfScatteredRows) {
  for (const HeadShape& shape : HeadShapes()) {
    const int dim = shape.head_dim;
    const auto slots = Scattered(99, kSessionPoolRows);
    const auto keys = Random(kSessionPoolRows * shape.kv_width());
    const auto before = RandomFloats(slots.size() * dim);
    std::vector<double> expected = Values(before);
    for (int entry = 0; entry < slots.size(); ++entry) {
      for (int i = 0; i < shape.kv_width(); ++i) {
        expected[entry * dim + i % dim] += Value(keys[slots[entry] * shape.kv_width() + i]);
      }
    }
    const SumKeysOp op{Upload(keys), Upload(slots), Upload(before), 99, shape};
    Execute(op);
    EXPECT_TRUE(AllClose(Download(op.sums, expected.size()), expected, 1e-4));
  }
}

TEST_P(SessionOps, SavedKeysTurnBackIntoThePoolsAtAnyAmplitude) {
  constexpr int kTokens = 19;
  for (const HeadShape& shape : HeadShapes()) {
    const int dim = shape.head_dim;
    std::vector<float> rope = RandomFloats(50 * dim, 3);
    for (int row = 0; row < 50; ++row) {
      for (float* angle = &rope[row * dim]; angle < &rope[row * dim + dim / 2]; ++angle) {
        angle[dim / 2] = 1.3F * std::sin(*angle);
        *angle = 1.3F * std::cos(*angle);
      }
    }
    const auto slots = Scattered(kTokens, kSessionPoolRows);
    const auto positions = Scattered(kTokens, 50);
    const std::vector<Bf16> pool[] = {Random(kSessionPoolRows * shape.kv_width()),
                                      Random(kSessionPoolRows * shape.kv_width())};
    const size_t layer = kSides * kTokens * shape.kv_width();
    Bf16* const chunk = Upload(std::vector<Bf16>(2 * layer));
    Execute(SaveRowsOp{{{Upload(pool[kKey]), Upload(pool[kValue])}},
                       Upload(slots),
                       Upload(positions),
                       Upload(rope),
                       reinterpret_cast<std::byte*>(chunk),
                       kTokens,
                       1,
                       shape});

    EXPECT_TRUE(AllClose(Download(chunk, layer), std::vector<double>(layer)));
    const std::vector<Bf16> saved = Download(chunk + layer, layer);
    for (int row = 0; row < layer / dim; ++row) {
      const int token = row % kTokens;
      const int side = row / kTokens % kSides;
      auto turned = Values(std::vector(&saved[row * dim], &saved[row * dim] + dim));
      if (side == kKey) Rotate(turned.data(), &rope[positions[token] * dim], dim);
      const Bf16* source =
          &pool[side][slots[token] * shape.kv_width() + row / kTokens / kSides * dim];
      ASSERT_TRUE(AllClose(std::vector(source, source + dim), turned, 0, side == kKey ? 0.03 : 0));
    }
  }
}

}  // namespace
}  // namespace memshift
