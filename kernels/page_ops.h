// Attention over a session's second tier: pages of quantized rows in host memory.
#pragma once

#include "kernels/ops.h"

namespace memshift {

inline constexpr int kPageTokens = 64;

// One KV head of one layer of a page, which is [layer][kv head] of these. Keys are after RoPE.
//   key[t][c]   = lows[c] + steps[c] * Key(t)[c]
//   value[t][c] = value_steps[t] * Value(t)[c]
// A scan reads only what stands before the value steps: the keys' high 4 bits, and the mean value.
struct PageBlock {
  // Byte i of a scan word has the codes of its channels i and i + 4, the first in the low bits.
  static constexpr int kWordCodes = 8;
  // A scan code n stands for the code kScanStep * n + kScanMiddle.
  static constexpr float kScanStep = 16;
  static constexpr float kScanMiddle = 7.5F;

  static MEMSHIFT_HOST_DEVICE size_t ScanBytes(size_t head_dim) {
    return 3 * sizeof(Bf16) * head_dim + kPageTokens * head_dim / 2;
  }
  static MEMSHIFT_HOST_DEVICE size_t RowBytes(size_t head_dim) {
    return sizeof(float) + kSides * head_dim;
  }
  static MEMSHIFT_HOST_DEVICE size_t Bytes(size_t head_dim) {
    return ScanBytes(head_dim) + kPageTokens * RowBytes(head_dim);
  }

  MEMSHIFT_HOST_DEVICE Bf16* lows() const { return reinterpret_cast<Bf16*>(data); }
  MEMSHIFT_HOST_DEVICE Bf16* steps() const { return lows() + head_dim; }
  MEMSHIFT_HOST_DEVICE Bf16* mean_value() const { return steps() + head_dim; }
  // [head_dim / kWordCodes, kPageTokens], so that a vector's lanes are tokens.
  MEMSHIFT_HOST_DEVICE uint32_t* scan_words() const {
    return reinterpret_cast<uint32_t*>(mean_value() + head_dim);
  }
  MEMSHIFT_HOST_DEVICE float* value_steps() const {
    return reinterpret_cast<float*>(data + ScanBytes(head_dim));
  }
  MEMSHIFT_HOST_DEVICE uint8_t* Key(int token) const {
    return reinterpret_cast<uint8_t*>(value_steps() + kPageTokens) + token * kSides * head_dim;
  }
  MEMSHIFT_HOST_DEVICE int8_t* Value(int token) const {
    return reinterpret_cast<int8_t*>(Key(token) + head_dim);
  }

  std::byte* data;
  int head_dim;
};

// A page that takes part in a pass.
struct PageUse {
  std::byte* data;  // from Backend::AllocateHost
  uint64_t tokens;  // a bit for each that is read here, and not in the pool
};

// One layer of all the pages of a pass.
struct PageBatch {
  MEMSHIFT_HOST_DEVICE PageBlock Block(int page, int kv_head) const {
    return {pages[page].data + (first_block + kv_head) * PageBlock::Bytes(shape.head_dim),
            shape.head_dim};
  }

  const PageUse* pages;
  int first_block;  // of this layer and rank
  HeadShape shape;
};

// Lays pool rows and paged rows side by side for an AttendOp. That suits many queries, which
// between them want most rows.
struct ExpandRowsOp {
  PageBatch batch;
  const int32_t* sources;  // [entries]: a pool row, or ~(page * kPageTokens + token)
  KvLayer pool;
  KvLayer out;  // [entries] rows
  int entries;
};

// A query row, and the pages that it scans. All of their rows stand before it.
struct ScanningRow {
  int32_t row;
  int32_t first_page;
  int32_t pages;
  int32_t tally;  // its row in ScanPagesOp::fetched
};

// Adds pages to an AttendOp's softmax. For each query head, with w a paged row's weight over that
// of all pool rows:
//   1. w is estimated for every row from its scan codes.
//   2. A row with w > fetch_share * (1 + the sum of w) is fetched: it gets its true w and value.
//   3. The others keep their estimates, and count as their page's mean value.
// So a head reads as many rows as it wants, and fewer than 1 / fetch_share.
struct ScanPagesOp {
  static constexpr float kMostLog2Weight = 96;  // Sums of such weights stay finite.

  PageBatch batch;
  const ScanningRow* rows;
  const Bf16* qkv;
  const float* log2_sums;  // of the AttendOp
  Bf16* out;               // of the AttendOp, updated in place
  int32_t* fetched;        // [tallies, query_heads], added to
  float* weights;          // scratch: [row_count, query_heads, most_pages, kPageTokens]
  float* page_sums;        // scratch: [row_count, query_heads, most_pages, head_dim]
  int row_count;
  int most_pages;
  float fetch_share;
};

}  // namespace memshift
