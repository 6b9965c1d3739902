#include "tests/kernels/chunk_test.h"

namespace memshift {
namespace {

using ChunkOps = ChunkTest;
TEST_ON_EVERY_BACKEND(ChunkOps);

TEST_P(ChunkOps, EncodeFillsOneLayer) {
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 1, -1);
    Execute(EncodeChunksOp{Batch(), Upload(qkv_)});
    ForEachToken([&](int, int side, int, int entry) {
      for (int i = 0; i < shape.kv_width(); ++i) Stored(entry, side, i) = Fresh(entry, side, i);
    });
    for (size_t i = 0; i < uses_.size(); ++i) {
      EXPECT_TRUE(Values(Download(reinterpret_cast<Bf16*>(uses_[i].data), stored_[i].size())) ==
                  stored_[i]);
    }
  }
}

TEST_P(ChunkOps, MeansArePerChunkAndSideAndZeroWithoutSamples) {
  int codec = 0;
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 3, codec++);
    std::vector<int32_t> samples;
    ForEachToken([&](int chunk, int side, int token, int entry) {
      if (token == 0) uses_[chunk].first_sample[side] = samples.size();
      if (rows_[entry] < 0 || (side == kValue && token % 2 == 0)) return;
      samples.push_back(token);
      ++uses_[chunk].samples[side];
    });
    ASSERT_EQ(uses_[0].samples[kKey], 0);
    std::vector<double> expected;
    for (size_t chunk = 0; chunk < uses_.size(); ++chunk) {
      for (int side = 0; side < kSides; ++side) {
        const int count = uses_[chunk].samples[side];
        for (int i = 0; i < shape.kv_width(); ++i) {
          double& mean = expected.emplace_back();
          for (const int token :
               std::span(samples).subspan(uses_[chunk].first_sample[side], count)) {
            mean += Residual(uses_[chunk].first_token + token, side, i) / count;
          }
        }
      }
    }
    float* offsets = Upload(RandomFloats(expected.size()));
    Execute(MeanResidualsOp{Batch(), Upload(qkv_), Upload(samples), offsets});
    EXPECT_TRUE(AllClose(Download(offsets, expected.size()), expected, 1e-5));
  }
}

TEST_P(ChunkOps, LoadDecodesShiftsThenRotatesAndSkipsProbes) {
  int codec = 0;
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 3, codec++);
    uses_[1].first_layer = kLayer + 1;
    uses_[2].first_layer = kLayer;
    const int width = shape.kv_width();
    const auto offsets = RandomFloats(uses_.size() * kSides * width);
    const auto weights = RandomFloats(tokens() * kSides);
    const auto positions = Scattered(tokens(), 989);
    const auto slots = Scattered(tokens(), 500);
    const auto rope = RandomFloats(989 * shape.head_dim);
    const auto old_pool = Random(500 * width);
    std::vector<double> expected[kSides] = {Values(old_pool), Values(old_pool)};
    ForEachToken([&](int chunk, int side, int, int entry) {
      if (rows_[entry] >= 0 || chunk == 1) return;
      double* row = &expected[side][slots[entry] * width];
      for (int i = 0; i < width; ++i) {
        row[i] = Stored(entry, side, i) +
                 weights[entry * kSides + side] * offsets[(chunk * kSides + side) * width + i];
      }
      for (int head = 0; side == kKey && head < shape.kv_heads; ++head) {
        Rotate(row + head * shape.head_dim, &rope[positions[entry] * shape.head_dim],
               shape.head_dim);
      }
    });
    const KvLayer pool{{Upload(old_pool), Upload(old_pool)}};
    Execute(LoadChunksOp{Batch(), Upload(offsets), Upload(weights), Upload(positions),
                         Upload(slots), Upload(rope), pool, FitBatch{}});
    for (int side = 0; side < kSides; ++side) {
      EXPECT_TRUE(AllClose(Download(pool.sides[side], old_pool.size()), expected[side]));
    }
  }
}

TEST_P(ChunkOps, DivergenceSumsOverAllHeads) {
  int codec = 0;
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 1, codec++);
    std::vector<double> expected(kSides * tokens());
    ForEachToken([&](int, int side, int, int entry) {
      for (int i = 0; i < shape.kv_width(); ++i) {
        expected[side * tokens() + entry] += std::pow(Residual(entry, side, i), 2);
      }
    });
    float* squares = Upload(RandomFloats(expected.size()));
    Execute(DivergenceOp{Batch(), Upload(qkv_), squares});
    EXPECT_TRUE(AllClose(Download(squares, expected.size()), expected, 1e-5));
  }
}

TEST_P(ChunkOps, RanksArePerChunkAndTheEarlierWinsATie) {
  MakeBatch(HeadShapes()[0], 1, -1);
  std::vector<float> scores(kSides * tokens());
  for (float& score : scores) score = random_() % 20;
  std::vector<int32_t> expected(scores.size());
  ForEachToken([&](int chunk, int side, int token, int entry) {
    const float* own = &scores[side * tokens() + uses_[chunk].first_token];
    for (int other = 0; other < uses_[chunk].tokens; ++other) {
      expected[side * tokens() + entry] +=
          other < token ? own[other] >= own[token] : own[other] > own[token];
    }
  });
  int32_t* ranks = Upload(std::vector<int32_t>(scores.size(), -1));
  Execute(RankTokensOp{Batch(), Upload(scores), ranks});
  EXPECT_EQ(Download(ranks, expected.size()), expected);
}

}  // namespace
}  // namespace memshift
