// The whole-number part of a quantized product, on Intel's AMX tiles.
#pragma once

#include <cstdint>

namespace memshift::cpu {

// For each of some groups of inputs, the sums of products of 16 rows and 32 outputs.
struct TileJob {
  static constexpr int kRows = 16;
  static constexpr int kOutputs = 32;

  const int8_t* inputs;  // of the first row and group
  int64_t row_stride;    // in bytes, as the next is
  int64_t group_stride;
  const uint32_t* codes;  // [group, group_inputs / 4, kOutputs], each four unsigned bytes
  int32_t* sums;          // [group, kRows, kOutputs]
  int groups;
  int group_inputs;  // 16 or 32
};

using TileSums = void (*)(const TileJob& job);

// Null unless the CPU has AMX, and the system lets this process use it.
TileSums AmxSums();

// The operand of LDTILECFG.
struct alignas(64) TileShapes {
  uint8_t palette = 1;
  uint8_t reserved[15] = {};
  uint16_t row_bytes[16] = {};
  uint8_t rows[16] = {};
};

// `Tiles` has the instructions, for which a test puts a model of them.
template <typename Tiles>
void SumOnTiles(const TileJob& job) {
  // Tiles 0 and 1 have the inputs of groups in turns, 2 and 3 each half of the outputs' codes, and
  // 4 to 7 their sums.
  TileShapes shapes;
  for (int tile = 0; tile < 8; ++tile) {
    shapes.row_bytes[tile] = tile < 2 ? job.group_inputs : 64;
    shapes.rows[tile] = tile == 2 || tile == 3 ? job.group_inputs / 4 : TileJob::kRows;
  }
  Tiles::Configure(shapes);
  constexpr int64_t kStride = TileJob::kOutputs * sizeof(int32_t);
  const auto half = [&]<int kInputs, int kHalf>(int64_t group) {
    constexpr int kSums = 4 + 2 * kInputs + kHalf;
    constexpr int kFirst = kHalf * TileJob::kOutputs / 2;
    if (kHalf == 0)
      Tiles::template Load<kInputs>(job.inputs + group * job.group_stride, job.row_stride);
    Tiles::template Load<2 + kHalf>(
        job.codes + group * job.group_inputs / 4 * TileJob::kOutputs + kFirst, kStride);
    Tiles::template Zero<kSums>();
    Tiles::template AddProducts<kSums, kInputs, 2 + kHalf>();
    Tiles::template Store<kSums>(job.sums + group * TileJob::kRows * TileJob::kOutputs + kFirst,
                                 kStride);
  };
  for (int group = 0; group < job.groups; group += 2) {
    half.template operator()<0, 0>(group);
    half.template operator()<0, 1>(group);
    if (group + 1 == job.groups) break;
    half.template operator()<1, 0>(group + 1);
    half.template operator()<1, 1>(group + 1);
  }
}

}  // namespace memshift::cpu
