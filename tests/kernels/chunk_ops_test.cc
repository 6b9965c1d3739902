#include "kernels/chunk_layout.h"
#include "tests/kernels/device_test.h"

namespace memshift {
namespace {

constexpr int kLayers = 3;
constexpr int kLayer = 1;

// A batch of chunks of awkward sizes, with fresh KV for some or all of their tokens.
class ChunkOps : public DeviceTest {
 protected:
  void MakeBatch(const HeadShape& shape, int computed_every) {
    shape_ = shape;
    uses_.clear();
    stored_.clear();
    int tokens = 0;
    for (const int size : kAwkwardSizes) {
      stored_.push_back(Random(kLayers * kSides * size * shape.kv_width()));
      uses_.push_back({reinterpret_cast<std::byte*>(Upload(stored_.back())), size, tokens});
      tokens += size;
    }
    rows_ = Scattered(tokens, tokens);
    qkv_ = Random(tokens * shape.qkv_width());
    for (int i = 0; i < tokens; ++i) {
      if ((i + 1) % computed_every != 0) rows_[i] = -1;
    }
  }

  ChunkBatch Batch() {
    std::vector<int32_t> owners;
    for (size_t i = 0; i < uses_.size(); ++i) owners.resize(owners.size() + uses_[i].tokens, i);
    return {Upload(uses_), Upload(rows_), Upload(owners), static_cast<int>(uses_.size()),
            tokens(),      kLayer,        shape_};
  }

  int tokens() const { return rows_.size(); }

  // `i` counts across all KV heads.
  Bf16& Stored(int chunk, int side, int token, int i) {
    const int dim = shape_.head_dim;
    const int block = (kLayer * shape_.kv_heads + i / dim) * kSides + side;
    return stored_[chunk][(block * uses_[chunk].tokens + token) * dim + i % dim];
  }
  Bf16 Fresh(int chunk, int side, int token, int i) const {
    return qkv_[shape_.KvOffset(rows_[uses_[chunk].first_token + token], side, 0) + i];
  }
  double Residual(int chunk, int side, int token, int i) {
    return Value(Fresh(chunk, side, token, i)) - Value(Stored(chunk, side, token, i));
  }

  template <typename Visit>
  void ForEachToken(const Visit& visit) {
    for (size_t chunk = 0; chunk < uses_.size(); ++chunk) {
      for (int side = 0; side < kSides; ++side) {
        for (int token = 0; token < uses_[chunk].tokens; ++token) {
          visit(chunk, side, token, uses_[chunk].first_token + token);
        }
      }
    }
  }

  void ExpectChunksEqualStored() {
    for (size_t i = 0; i < uses_.size(); ++i) {
      EXPECT_TRUE(Download(reinterpret_cast<Bf16*>(uses_[i].data), stored_[i].size()) ==
                  stored_[i]);
    }
  }

  HeadShape shape_;
  std::vector<ChunkUse> uses_;
  std::vector<std::vector<Bf16>> stored_;
  std::vector<int32_t> rows_;
  std::vector<Bf16> qkv_;
};
TEST_ON_EVERY_BACKEND(ChunkOps);

TEST_P(ChunkOps, EncodeFillsOneLayer) {
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 1);
    Execute(EncodeChunksOp{Batch(), Upload(qkv_)});
    ForEachToken([&](int chunk, int side, int token, int) {
      for (int i = 0; i < shape.kv_width(); ++i)
        Stored(chunk, side, token, i) = Fresh(chunk, side, token, i);
    });
    ExpectChunksEqualStored();
  }
}

TEST_P(ChunkOps, MeansArePerChunkAndSideAndZeroWithoutSamples) {
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 3);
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
            mean += Residual(chunk, side, token, i) / count;
          }
        }
      }
    }
    float* offsets = Upload(RandomFloats(expected.size()));
    Execute(MeanResidualsOp{Batch(), Upload(qkv_), Upload(samples), offsets});
    EXPECT_TRUE(AllClose(Download(offsets, expected.size()), expected, 1e-5));
  }
}

TEST_P(ChunkOps, LoadShiftsThenRotatesAndSkipsProbes) {
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 3);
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
    ForEachToken([&](int chunk, int side, int token, int entry) {
      if (rows_[entry] >= 0 || chunk == 1) return;
      double* row = &expected[side][slots[entry] * width];
      for (int i = 0; i < width; ++i) {
        row[i] = Value(Stored(chunk, side, token, i)) +
                 weights[entry * kSides + side] * offsets[(chunk * kSides + side) * width + i];
      }
      for (int head = 0; side == kKey && head < shape.kv_heads; ++head) {
        Rotate(row + head * shape.head_dim, &rope[positions[entry] * shape.head_dim],
               shape.head_dim);
      }
    });
    const KvLayer pool{{Upload(old_pool), Upload(old_pool)}};
    Execute(LoadChunksOp{Batch(), Upload(offsets), Upload(weights), Upload(positions),
                         Upload(slots), Upload(rope), pool});
    for (int side = 0; side < kSides; ++side) {
      EXPECT_TRUE(AllClose(Download(pool.sides[side], old_pool.size()), expected[side]));
    }
    ExpectChunksEqualStored();
  }
}

TEST_P(ChunkOps, DivergenceSumsOverAllHeads) {
  for (const HeadShape& shape : HeadShapes()) {
    MakeBatch(shape, 1);
    std::vector<double> expected(kSides * tokens());
    ForEachToken([&](int chunk, int side, int token, int entry) {
      for (int i = 0; i < shape.kv_width(); ++i) {
        expected[side * tokens() + entry] += std::pow(Residual(chunk, side, token, i), 2);
      }
    });
    float* squares = Upload(RandomFloats(expected.size()));
    Execute(DivergenceOp{Batch(), Upload(qkv_), squares});
    EXPECT_TRUE(AllClose(Download(squares, expected.size()), expected, 1e-5));
  }
}

TEST_P(ChunkOps, RanksArePerChunkAndTheEarlierWinsATie) {
  MakeBatch(HeadShapes()[0], 1);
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
