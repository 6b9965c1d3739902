#pragma once

#include "tests/kernels/device_test.h"

namespace memshift {

inline constexpr Codec kCodecs[] = {Codec::kBf16, Codec::kInt8, Codec::kInt4, Codec::kInt2};

// A batch of chunks of awkward sizes, with fresh KV for some or all of their tokens. The chunks are
// written byte by byte as docs/reference/formats.md gives them.
class ChunkTest : public DeviceTest {
 protected:
  static constexpr int kLayers = 3;
  static constexpr int kLayer = 1;

  // Chunks take the codecs in turn, from `first_codec`; with -1 all are bf16.
  void MakeBatch(const HeadShape& shape, int computed_every, int first_codec) {
    shape_ = shape;
    uses_.clear();
    stored_.clear();
    owners_.clear();
    for (const int size : kAwkwardSizes) {
      const Codec codec =
          first_codec < 0 ? Codec::kBf16 : kCodecs[(first_codec + uses_.size()) % 4];
      std::vector<std::byte> bytes;
      stored_.emplace_back();
      for (int block = 0; block < kLayers * shape.kv_heads * kSides; ++block) {
        constexpr int kBits[][kSides] = {{16, 16}, {8, 8}, {4, 4}, {3, 2}};
        AddBlock(kBits[static_cast<int>(codec)][block % kSides], size, bytes);
      }
      uses_.push_back(
          {.data = Upload(bytes), .tokens = size, .first_token = tokens(), .codec = codec});
      owners_.resize(owners_.size() + size, uses_.size() - 1);
    }
    rows_ = Scattered(tokens(), tokens());
    qkv_ = Random(tokens() * shape.qkv_width());
    for (int i = 0; i < tokens(); ++i) {
      if ((i + 1) % computed_every != 0) rows_[i] = -1;
    }
  }

  ChunkBatch Batch() {
    return {Upload(uses_), Upload(rows_), Upload(owners_), static_cast<int>(uses_.size()),
            tokens(),      kLayer,        shape_};
  }

  int tokens() const { return owners_.size(); }

  // `i` counts across all KV heads.
  double& Stored(int entry, int side, int i, int layer = kLayer) {
    const int dim = shape_.head_dim;
    const ChunkUse& use = uses_[owners_[entry]];
    const int block = (layer * shape_.kv_heads + i / dim) * kSides + side;
    return stored_[owners_[entry]][(block * use.tokens + entry - use.first_token) * dim + i % dim];
  }
  double Fresh(int entry, int side, int i) const {
    return Value(qkv_[shape_.KvOffset(rows_[entry], side, 0) + i]);
  }
  double Residual(int entry, int side, int i) {
    return Fresh(entry, side, i) - Stored(entry, side, i);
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

  HeadShape shape_;
  std::vector<ChunkUse> uses_;
  std::vector<std::vector<double>> stored_;  // what each chunk's bytes stand for
  std::vector<int32_t> owners_;
  std::vector<int32_t> rows_;
  std::vector<Bf16> qkv_;

 private:
  void AddBlock(int bits, int size, std::vector<std::byte>& bytes) {
    const int dim = shape_.head_dim;
    const auto append = [&](const auto& values) {
      std::ranges::copy(std::as_bytes(std::span(values)), std::back_inserter(bytes));
    };
    if (bits == 16) {
      const auto plain = Random(size * dim);
      append(plain);
      for (const Bf16 value : plain) stored_.back().push_back(Value(value));
      return;
    }
    const auto means = Random(dim);
    const auto steps = Random(size, 0.02F / (1 << bits));
    std::vector<uint8_t> scales(dim);
    for (uint8_t& scale : scales) scale = random_();
    std::vector<uint8_t> codes(size * dim * bits / 8);
    for (int i = 0; i < size * dim; ++i) {
      const int code = random_() % (1 << bits);
      for (int bit = 0; bit < bits; ++bit) {
        codes[(i * bits + bit) / 8] |= (code >> bit & 1) << (i * bits + bit) % 8;
      }
      stored_.back().push_back(Value(means[i % dim]) + scales[i % dim] * Value(steps[i / dim]) *
                                                           (code - ((1 << bits) - 1) / 2.0));
    }
    append(means);
    append(scales);
    append(steps);
    append(codes);
    bytes.resize((bytes.size() + 15) / 16 * 16);
  }
};

}  // namespace memshift
