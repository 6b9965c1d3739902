// ggml decodes a block only to floats, so these take out its codes and scales.
#include "core/model/weights/ggml_blocks.h"

#define GGML_COMMON_DECL_CPP
#include <ggml-common.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/status.h"

namespace memshift {
namespace {

// One block's part of each array of a Weights.
struct BlockOut {
  uint8_t* codes;
  float* scale;
  float* minimum;
  int8_t* factors;
  int8_t* shares;
};

// Most formats put code i and code i + span in the same byte, in runs of `span` bytes. This adds
// such fields of `kBits` to the codes, from bit `shift` up.
template <int kBits>
void AddFields(std::span<const uint8_t> bytes, int span, int shift, uint8_t* codes) {
  for (size_t run = 0; run < bytes.size(); run += span) {
    for (int field = 0; field < 8; field += kBits) {
      for (int i = 0; i < span; ++i)
        *codes++ |= (bytes[run + i] >> field & ((1 << kBits) - 1)) << shift;
    }
  }
}

template <typename Block>
void ReadSmallBlock(const Block& block, const BlockOut& out) {
  AddFields<4>(block.qs, 16, 0, out.codes);
  if constexpr (requires { block.qh; }) AddFields<1>(block.qh, 1, 4, out.codes);
  if constexpr (requires { block.e; }) {
    *out.scale = std::ldexp(1.0F, block.e - 127);
  } else if constexpr (requires { block.d; }) {
    *out.scale = HalfToFloat(block.d);
  } else {
    *out.scale = HalfToFloat(block.data.data.d);
    *out.minimum = -HalfToFloat(block.data.data.m);
  }
}

void ReadQ8(const block_q8_0& block, const BlockOut& out) {
  std::ranges::transform(block.qs, out.codes, [](int8_t level) { return level + 128; });
  *out.scale = HalfToFloat(block.d);
}

void ReadQ2K(const block_q2_K& block, const BlockOut& out) {
  AddFields<2>(block.qs, 32, 0, out.codes);
  *out.scale = HalfToFloat(block.data.data.d);
  *out.minimum = HalfToFloat(block.data.data.dmin);
  for (int group = 0; group < 16; ++group) {
    out.factors[group] = block.scales[group] & 15;
    out.shares[group] = block.scales[group] >> 4;
  }
}

void ReadQ3K(const block_q3_K& block, const BlockOut& out) {
  AddFields<2>(block.qs, 32, 0, out.codes);
  AddFields<1>(block.hmask, 32, 2, out.codes);
  *out.scale = HalfToFloat(block.d);
  uint8_t factors[16] = {};
  AddFields<4>(std::span(block.scales).first(8), 8, 0, factors);
  AddFields<2>(std::span(block.scales).last(4), 4, 4, factors);
  std::ranges::transform(factors, out.factors, [](int factor) { return factor - 32; });
}

// Their 8 factors and 8 shares have 6 bits. The later 4 of each keep their top bits with the
// earlier.
template <typename Block>
void ReadQ4KOrQ5K(const Block& block, const BlockOut& out) {
  AddFields<4>(block.qs, 32, 0, out.codes);
  if constexpr (requires { block.qh; }) AddFields<1>(block.qh, 32, 4, out.codes);
  *out.scale = HalfToFloat(block.data.data.d);
  *out.minimum = HalfToFloat(block.data.data.dmin);
  for (int i = 0; i < 8; ++i) {
    int8_t* const to = (i < 4 ? out.factors : out.shares) + i % 4;
    to[0] = block.scales[i] & 63;
    to[4] = block.scales[i] >> 6 << 4 | (block.scales[8 + i % 4] >> i / 4 * 4 & 15);
  }
}

void ReadQ6K(const block_q6_K& block, const BlockOut& out) {
  AddFields<4>(block.ql, 64, 0, out.codes);
  AddFields<2>(block.qh, 32, 4, out.codes);
  *out.scale = HalfToFloat(block.d);
  std::ranges::copy(block.scales, out.factors);
}

struct BlockFormat {
  template <typename Block, void (*kRead)(const Block&, const BlockOut&)>
  static void Read(const std::byte* bytes, const BlockOut& out) {
    Block block;
    std::memcpy(&block, bytes, sizeof block);
    kRead(block, out);
  }

  ggml_type type;
  Coding coding;
  void (*read)(const std::byte* bytes, const BlockOut& out);
};

constexpr BlockFormat kBlockFormats[] = {
    {GGML_TYPE_Q4_0, {4, 8, 32}, BlockFormat::Read<block_q4_0, ReadSmallBlock>},
    {GGML_TYPE_Q4_1, {4, 0, 32, 0, false, true}, BlockFormat::Read<block_q4_1, ReadSmallBlock>},
    {GGML_TYPE_Q5_0, {5, 16, 32}, BlockFormat::Read<block_q5_0, ReadSmallBlock>},
    {GGML_TYPE_Q5_1, {5, 0, 32, 0, false, true}, BlockFormat::Read<block_q5_1, ReadSmallBlock>},
    {GGML_TYPE_Q8_0, {8, 128, 32}, BlockFormat::Read<block_q8_0, ReadQ8>},
    {GGML_TYPE_MXFP4, {4, 0, 32, 0, true}, BlockFormat::Read<block_mxfp4, ReadSmallBlock>},
    {GGML_TYPE_Q2_K, {2, 0, 256, 16, false, true}, BlockFormat::Read<block_q2_K, ReadQ2K>},
    {GGML_TYPE_Q3_K, {3, 4, 256, 16}, BlockFormat::Read<block_q3_K, ReadQ3K>},
    {GGML_TYPE_Q4_K, {4, 0, 256, 32, false, true}, BlockFormat::Read<block_q4_K, ReadQ4KOrQ5K>},
    {GGML_TYPE_Q5_K, {5, 0, 256, 32, false, true}, BlockFormat::Read<block_q5_K, ReadQ4KOrQ5K>},
    {GGML_TYPE_Q6_K, {6, 32, 256, 16}, BlockFormat::Read<block_q6_K, ReadQ6K>}};

const BlockFormat* FindBlockFormat(ggml_type type) {
  const auto* const found = std::ranges::find(kBlockFormats, type, &BlockFormat::type);
  return found == std::end(kBlockFormats) ? nullptr : found;
}

Weights ReadGgmlFloats(ggml_type type, std::span<const std::byte> bytes, int columns) {
  std::vector<Bf16> values(bytes.size() / ggml_type_size(type));
  const auto* const halves = reinterpret_cast<const uint16_t*>(bytes.data());
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = type == GGML_TYPE_BF16
                    ? Bf16{halves[i]}
                    : ToBf16(type == GGML_TYPE_F16 ? HalfToFloat(halves[i])
                                                   : reinterpret_cast<const float*>(halves)[i]);
  }
  return Weights::Plain(std::move(values), columns);
}

}  // namespace

absl::Status CheckGgmlType(ggml_type type) {
  if (type == GGML_TYPE_F32 || type == GGML_TYPE_F16 || type == GGML_TYPE_BF16 ||
      FindBlockFormat(type) != nullptr) {
    return absl::OkStatus();
  }
  return Unimplemented("type {} is not supported: use Q8_0, Q4_0, Q5_0 or a K-quant",
                       ggml_type_name(type));
}

Weights ReadGgmlBlocks(ggml_type type, std::span<const std::byte> bytes, int columns) {
  const BlockFormat* const format = FindBlockFormat(type);
  if (format == nullptr) return ReadGgmlFloats(type, bytes, columns);
  const Coding& coding = format->coding;
  const size_t block_bytes = ggml_type_size(type);
  const size_t blocks = bytes.size() / block_bytes;
  Weights weights = Weights::Zeros(coding, blocks / coding.Blocks(columns), columns);
#pragma omp parallel for
  for (size_t block = 0; block < blocks; ++block) {
    const auto part = [&](auto& array) { return array.data() + block * (array.size() / blocks); };
    format->read(&bytes[block * block_bytes],
                 {part(weights.codes), part(weights.scales), part(weights.minima),
                  part(weights.factors), part(weights.shares)});
  }
  return weights;
}

Weights QuantizeAs(ggml_type type, const Weights& plain) {
  const size_t row_bytes = ggml_row_size(type, plain.columns);
  std::vector<std::byte> bytes(row_bytes * plain.rows);
#pragma omp parallel for
  for (int64_t row = 0; row < plain.rows; ++row) {
    std::vector<float> wide(plain.columns);
    for (int k = 0; k < plain.columns; ++k)
      wide[k] = ToFloat(plain.values[row * plain.columns + k]);
    ggml_quantize_chunk(type, wide.data(), &bytes[row * row_bytes], 0, 1, plain.columns, nullptr);
  }
  Weights coded = ReadGgmlBlocks(type, bytes, plain.columns);
  coded.bias = plain.bias;
  return coded;
}

}  // namespace memshift
