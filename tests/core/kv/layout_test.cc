#include <cstring>
#include <random>

#include "core/kv/chunk.h"
#include "core/kv/pool.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

// Values that tell their layer, side, token, head and dimension.
std::vector<uint16_t> Marked(int layer, int tokens, HeadRange heads) {
  std::vector<uint16_t> values;
  for (int side = 0; side < kSides; ++side) {
    for (int token = 0; token < tokens; ++token) {
      for (int head = heads.first; head < heads.end(); ++head) {
        for (int i = 0; i < 8; ++i)
          values.push_back(layer << 13 | side << 12 | token << 6 | head << 3 | i);
      }
    }
  }
  return values;
}

TEST(KvPool, AnySplitReadsWhatAnyOtherHolds) {
  const KvShape shape{3, 4, 8};
  const std::vector<int32_t> slots{9, 2, 3, 4, 17, 0};
  for (const int holders : {1, 2, 4, 8}) {
    const auto backend = MakeCpuBackend({.ranks = holders});
    const auto pool = Must(KvPool::Create(*backend, shape, 20));
    for (int layer = 0; layer < shape.layers; ++layer) {
      const auto values = Marked(layer, slots.size(), {0, 4});
      Must(pool->Write({layer, slots, {0, 4}}, std::as_bytes(std::span(values)).data()));
    }
    for (const int readers : {1, 2, 4, 8}) {
      for (int i = 0; i < readers * shape.layers; ++i) {
        const KvBlock block{i / readers, slots, shape.HeadsOf(i % readers, readers)};
        std::vector<uint16_t> values(pool->BlockBytes(block) / 2);
        Must(pool->Read(block, reinterpret_cast<std::byte*>(values.data())));
        EXPECT_EQ(values, Marked(block.layer, slots.size(), block.heads)) << holders << readers;
      }
    }
  }
  EXPECT_THAT(shape.CheckSplit(3), FailsWith(InvalidArgument, "4 KV heads"));
  EXPECT_THAT(shape.CheckSplit(0), FailsWith(InvalidArgument, "0 ranks"));
}

// A part as docs/reference/formats.md gives it.
std::string Part(std::vector<uint32_t> header, size_t bytes, std::mt19937& random) {
  std::string part =
      "MSKV" + std::string(reinterpret_cast<char*>(header.data()), 4 * header.size());
  while (bytes-- > 0) part += static_cast<char>(random());
  return part;
}

TEST(Chunk, PartsSurviveATripThroughAnyNumberOfRanks) {
  std::mt19937 random(4);
  const KvShape shape{5, 2, 64};
  for (const uint32_t tokens : {1, 19, 989, 2500}) {
    const std::string whole =
        Part({1, 0, tokens, 2, 64, 0, 5}, tokens * shape.token_bytes(), random);
    std::vector<std::string> parts{whole};
    for (const int ranks : {2, 4, 1}) {
      const auto backend = MakeCpuBackend({.ranks = ranks});
      const auto chunk = Must(Chunk::Create(*backend, shape, tokens));
      for (const std::string& part : parts) {
        EXPECT_FALSE(chunk->imported());
        Must(chunk->ImportPart(part));
      }
      EXPECT_TRUE(chunk->imported());
      parts.clear();
      std::string payload;
      for (int i = 0; i < chunk->part_count(); ++i) {
        payload += parts.emplace_back(Must(chunk->ExportPart(i))).substr(32);
      }
      EXPECT_TRUE(payload == whole.substr(32)) << tokens << " tokens on " << ranks;
    }
  }
}

TEST(Chunk, RefusesAPartOfAnotherVersionCodecShapeOrLength) {
  std::mt19937 random(5);
  const auto backend = MakeCpuBackend();
  const KvShape shape{2, 1, 8};
  const std::string good = Part({1, 0, 3, 1, 8, 0, 2}, 3 * shape.token_bytes(), random);
  const auto chunk = Must(Chunk::Create(*backend, shape, 3));
  for (size_t bit = 0; bit < 32 * 8; ++bit) {
    std::string bad = good;
    bad[bit / 8] ^= 1 << bit % 8;
    EXPECT_THAT(chunk->ImportPart(bad), FailsWith(DataLoss, "")) << bit;
  }
  for (size_t size = 0; size < good.size(); ++size) {
    EXPECT_THAT(chunk->ImportPart(good.substr(0, size)), FailsWith(DataLoss, "")) << size;
  }
  Must(chunk->ImportPart(good));
  EXPECT_THAT(chunk->ImportPart(good), FailsWith(DataLoss, ""));
}

}  // namespace
}  // namespace memshift
