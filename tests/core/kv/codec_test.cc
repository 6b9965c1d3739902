#include <cmath>
#include <random>

#include "core/kv/chunk.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/quantize.h"
#include "kernels/cpu/vector_math.h"
#include "tests/support/status.h"

namespace memshift {
namespace {

// Quantizes and decodes one block.
std::vector<float> RoundTrip(std::vector<Bf16> values, int dim, int bits) {
  const int tokens = values.size() / dim;
  std::vector<std::byte> bytes(ChunkBlockBytes(bits, tokens, dim));
  const ChunkBlock block{bytes.data(), bits, tokens, dim};
  cpu::QuantizeBlock({reinterpret_cast<std::byte*>(values.data()), kPlainBits, tokens, dim}, block);
  std::vector<float> decoded(values.size());
  for (int token = 0; token < tokens; ++token)
    cpu::Math().decode(block, token, &decoded[token * dim]);
  return decoded;
}

// The bounds are just above those of the best uniform quantizer of a Gaussian.
TEST(Codec, ErrorIsNearTheLeastForItsBitsWhateverTheChannelsMeansAndSpreads) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  for (const auto& [bits, bound] : {std::pair{2, 0.13}, {3, 0.042}, {4, 0.013}, {8, 1e-4}}) {
    for (const int tokens : {19, 99, 989}) {
      for (const int dim : {40, 64, 128}) {
        std::vector<Bf16> values(tokens * dim);
        double variance = 0;
        for (int c = 0; c < dim; ++c) {
          const float mean = 10 * normal(random);
          const float spread = std::exp(0.7F * normal(random));
          for (int t = 0; t < tokens; ++t) {
            const float deviation = spread * normal(random) * (t == 7 ? 3 : 1);
            values[t * dim + c] = ToBf16(mean + deviation);
            variance += deviation * deviation;
          }
        }
        const auto decoded = RoundTrip(values, dim, bits);
        double error = 0;
        for (size_t i = 0; i < values.size(); ++i)
          error += std::pow(decoded[i] - ToFloat(values[i]), 2);
        EXPECT_LT(error / variance, bound) << bits << " bits, " << tokens << " by " << dim;
      }
    }
  }
}

TEST(Codec, ALoneTokenAndAConstantBlockAreExact) {
  for (const int bits : {2, 3, 4, 8}) {
    for (const int tokens : {1, 5}) {
      std::vector<Bf16> values;
      values.reserve(tokens * 8);
      for (int i = 0; i < tokens * 8; ++i) values.push_back(ToBf16(i % 8 * 1.5F - 3));
      const auto decoded = RoundTrip(values, 8, bits);
      for (size_t i = 0; i < values.size(); ++i) EXPECT_EQ(decoded[i], ToFloat(values[i]));
    }
  }
}

TEST(Codec, AQuantizedChunkIsTheSameOnAnyNumberOfRanksAndOpensOnlyAsItsCodec) {
  const KvShape shape{5, 2, 64};
  std::mt19937 random(2);
  const auto lone = MakeCpuBackend();
  const auto split = MakeCpuBackend({.ranks = 4});
  for (const int tokens : {1, 90, 989}) {
    const auto plain = Must(Chunk::Create(*lone, shape, tokens));
    std::generate_n(reinterpret_cast<Bf16*>(plain->data(0)), plain->bytes() / sizeof(Bf16),
                    [&] { return ToBf16(std::normal_distribution<float>()(random)); });
    const auto copy = Must(Chunk::Create(*split, shape, tokens));
    for (int i = 0; i < plain->part_count(); ++i)
      Must(copy->ImportPart(Must(plain->ExportPart(i))));
    for (const auto& [codec, share] :
         {std::pair{Codec::kInt8, 0.54}, {Codec::kInt4, 0.29}, {Codec::kInt2, 0.2}}) {
      const auto coded = Must(plain->Quantized(codec));
      const auto coded_copy = Must(copy->Quantized(codec));
      const auto opened = Must(Chunk::Create(*split, shape, tokens, codec));
      for (int i = 0; i < coded->part_count(); ++i) {
        const std::string part = Must(coded->ExportPart(i));
        EXPECT_TRUE(part == Must(coded_copy->ExportPart(i)));
        Must(opened->ImportPart(part));
      }
      EXPECT_TRUE(opened->imported());
      EXPECT_THAT(Must(Chunk::Create(*lone, shape, tokens))->ImportPart(Must(coded->ExportPart(0))),
                  FailsWith(DataLoss, ""));
      EXPECT_TRUE(tokens == 1 || coded->bytes() < share * plain->bytes());
    }
  }
}

}  // namespace
}  // namespace memshift
