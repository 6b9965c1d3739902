#include <cstring>

#include "core/model/weights/linear.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/integer_math.h"
#include "tests/support/random_model.h"

namespace memshift::cpu {
namespace {

// AMX's instructions as Intel's manual defines them, with the shapes that it demands.
struct ModelOfTiles {
  static void Configure(const TileShapes& given) {
    shapes = given;
    for (int tile = 0; tile < 16; ++tile)
      ASSERT_TRUE(tile < 8 ? shapes.rows[tile] <= 16 && shapes.row_bytes[tile] <= 64
                           : shapes.rows[tile] == 0);
  }
  template <int kTile>
  static void Load(const void* from, int64_t stride) {
    for (int row = 0; row < shapes.rows[kTile]; ++row)
      std::memcpy(tiles[kTile][row], static_cast<const char*>(from) + row * stride,
                  shapes.row_bytes[kTile]);
  }
  template <int kTile>
  static void Store(void* to, int64_t stride) {
    for (int row = 0; row < shapes.rows[kTile]; ++row)
      std::memcpy(static_cast<char*>(to) + row * stride, tiles[kTile][row],
                  shapes.row_bytes[kTile]);
  }
  template <int kTile>
  static void Zero() {
    std::memset(tiles[kTile], 0, sizeof tiles[kTile]);
  }
  template <int kSums, int kSigned, int kUnsigned>
  static void AddProducts() {
    ASSERT_TRUE(shapes.rows[kSums] == shapes.rows[kSigned] &&
                shapes.row_bytes[kSums] == shapes.row_bytes[kUnsigned] &&
                shapes.row_bytes[kSigned] == 4 * shapes.rows[kUnsigned]);
    ++products;
    for (int row = 0; row < shapes.rows[kSums]; ++row) {
      for (int column = 0; column < shapes.row_bytes[kSums] / 4; ++column) {
        for (int k = 0; k < shapes.row_bytes[kSigned]; ++k) {
          tiles[kSums][row][column] +=
              static_cast<int8_t>(tiles[kSigned][row][k / 4] >> k % 4 * 8) *
              static_cast<uint8_t>(tiles[kUnsigned][k / 4][column] >> k % 4 * 8);
        }
      }
    }
  }

  static inline TileShapes shapes;
  static inline int32_t tiles[8][16][16];
  static inline int products = 0;
};

void ExpectTheSumsOfVectors(TileSums tiles) {
  constexpr int kRows = 37, kInputs = 352;
  std::mt19937 random(1);
  const auto backend = MakeCpuBackend();
  for (Coding coding :
       {Coding{4, 0, 256, 32, false, true}, {5, 16, 32}, {6, 32, 256, 16}, {8, 128, 32}}) {
    coding.rounds_inputs = true;
    const IntegerMath math = IntegerLoops(coding);
    if (math.multiply == nullptr) continue;
    Weights weights = Weights::Zeros(coding, TileJob::kOutputs, kInputs);
    for (uint8_t& code : weights.codes) code = random() % (1 << coding.bits);
    for (auto* array : {&weights.scales, &weights.minima})
      std::ranges::generate(*array, [&] { return random() % 99 / 50.0F; });
    for (auto* array : {&weights.factors, &weights.shares})
      std::ranges::generate(*array, [&] { return random() % 63; });
    const auto coded = Must(CodedWeights::Upload(backend->device(0), weights, Panels().width));
    const int groups = kInputs / RoundedInputs::CountOf(coding);
    std::vector<RoundedInputs> in(kRows * groups);
    for (int row = 0; row < kRows; ++row) {
      std::vector<Bf16> values(kInputs);
      for (Bf16& value : values) value = ToBf16(std::normal_distribution<float>()(random));
      math.round(values.data(), coded.view, &in[row * groups]);
    }
    const auto sums = [&](TileSums way) {
      const float bias[TileJob::kOutputs] = {};
      std::vector<float> out(kRows * TileJob::kOutputs);
      math.multiply(coded.view, coded.view.data, in.data(), kRows,
                    {bias, nullptr, out.data(), TileJob::kOutputs, Panels().width}, way);
      return out;
    };
    EXPECT_EQ(sums(tiles), sums(nullptr)) << coding.bits;
  }
}

TEST(TileSums, AModelOfAmxGivesTheSumsOfVectors) {
  ExpectTheSumsOfVectors(SumOnTiles<ModelOfTiles>);
  if (ModelOfTiles::products == 0) GTEST_SKIP() << "only a CPU with AVX-512 VNNI takes tiles";
}

TEST(TileSums, AmxGivesTheSumsOfVectors) {
  if (AmxSums() == nullptr) GTEST_SKIP() << "this CPU has no AMX";
  ExpectTheSumsOfVectors(AmxSums());
}

}  // namespace
}  // namespace memshift::cpu
