#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

using AttentionMass = DeviceTest;
TEST_ON_EVERY_BACKEND(AttentionMass);

TEST_P(AttentionMass, SumsEachSequencesWeightsOverRowsHeadsAndCalls) {
  for (const HeadShape& shape : HeadShapes()) {
    const int window = shape.query_heads == 7 ? 50 : 0;
    // Each sequence asks with its last rows, at most 35.
    std::vector<int32_t> visible;
    std::vector<int32_t> first_slots;
    int entries = 0;
    for (const int size : kAwkwardSizes) {
      for (int seen = std::max(1, size - 34); seen <= size; ++seen) {
        visible.push_back(seen);
        first_slots.push_back(entries);
      }
      entries += size;
    }
    const int rows = visible.size();
    const int dim = shape.head_dim;
    const auto slots = Scattered(entries, 500);
    const auto qkv = Random(rows * shape.qkv_width(), 3);
    const auto keys = Random(500 * shape.kv_width());
    std::vector<double> expected(entries);
    for (int row = 0; row < rows; ++row) {
      for (int head = 0; head < shape.query_heads; ++head) {
        std::vector<double> weights(visible[row]);
        for (int key = 0; key < visible[row]; ++key) {
          const Bf16* k =
              &keys[slots[first_slots[row] + key] * shape.kv_width() + head / shape.group() * dim];
          for (int i = 0; i < dim; ++i) {
            weights[key] += Value(qkv[row * shape.qkv_width() + head * dim + i]) * Value(k[i]);
          }
          weights[key] = window > 0 && key < visible[row] - window
                             ? 0
                             : std::exp(weights[key] / std::sqrt(dim));
        }
        const double total = std::reduce(weights.begin(), weights.end());
        for (int key = 0; key < visible[row]; ++key)
          expected[first_slots[row] + key] += 2 * weights[key] / total;
      }
    }
    AttentionMassOp op{Upload(qkv),
                       Upload(visible),
                       Upload(first_slots),
                       Upload(slots),
                       Upload(keys),
                       Upload(RandomFloats(entries)),
                       Upload(RandomFloats(rows * shape.query_heads * 2)),
                       rows,
                       entries,
                       shape,
                       true,
                       window};
    Execute(op);
    op.restart = false;
    Execute(op);
    EXPECT_TRUE(AllClose(Download(op.mass, entries), expected, 1e-3));
  }
}

}  // namespace
}  // namespace memshift
