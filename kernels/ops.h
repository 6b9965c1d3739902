// The arguments of every device operation: plain views of device memory, dense and row-major.
// Head counts and widths are those of one tensor-parallel rank.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/coded_weights.h"

namespace memshift {

// The two sides of KV, used as an index.
inline constexpr int kKey = 0;
inline constexpr int kValue = 1;
inline constexpr int kSides = 2;

// A "qkv" row holds the query heads, then the key heads, then the value heads.
struct HeadShape {
  int query_heads = 0;
  int kv_heads = 0;
  int head_dim = 0;

  MEMSHIFT_HOST_DEVICE int group() const { return query_heads / kv_heads; }
  MEMSHIFT_HOST_DEVICE int query_width() const { return query_heads * head_dim; }
  MEMSHIFT_HOST_DEVICE int kv_width() const { return kv_heads * head_dim; }
  MEMSHIFT_HOST_DEVICE int qkv_width() const { return query_width() + kSides * kv_width(); }
  MEMSHIFT_HOST_DEVICE int64_t KvOffset(int64_t row, int side, int head) const {
    return row * qkv_width() + query_width() + side * kv_width() + head * head_dim;
  }
};

// One layer of the KV pool. Keys are after RoPE.
struct KvLayer {
  Bf16* sides[kSides];  // each [pool rows, kv_heads * head_dim]

  // Indexing would make a GPU copy the array to slow memory.
  MEMSHIFT_HOST_DEVICE Bf16* Side(int side) const {
    return side == kKey ? sides[kKey] : sides[kValue];
  }
};

// hidden[r] = scale * table[tokens[r]]
struct EmbedOp {
  CodedMatrix table;         // [vocabulary, width]
  const int32_t* tokens;     // [rows]
  MatrixView<float> hidden;  // [rows, width]
  float scale = 1;
};

// hidden += delta_scale * delta; out = RMSNorm(hidden) * weight. `out` may be `delta`.
struct AddNormOp {
  MatrixView<float> hidden;      // [rows, width]
  MatrixView<const Bf16> delta;  // the same, or empty
  const Bf16* weight;            // [width], or null for out = hidden
  MatrixView<Bf16> out;          // [rows, width]
  float epsilon;
  float delta_scale = 1;
};

// RMSNorm of some columns of each row, in place.
struct NormalizeOp {
  MatrixView<Bf16> rows;
  int first;
  int count;
  const Bf16* weight;  // [count]
  float epsilon;
};

// RMSNorm of each query and key head, in place.
struct NormalizeHeadsOp {
  Bf16* qkv;
  const Bf16* query_weight;  // [head_dim]
  const Bf16* key_weight;    // [head_dim]
  int rows;
  HeadShape shape;
  float epsilon;
};

// Rotates the queries in place, and writes the rotated keys and the values to the pool.
// The keys in `qkv` stay unrotated.
struct RotateAndStoreOp {
  Bf16* qkv;
  const int32_t* positions;  // [rows]
  const int32_t* slots;      // [rows]
  const float* rope;         // [positions, head_dim]: the cosines, then the sines
  KvLayer pool;
  int rows;
  HeadShape shape;
  float query_scale = 1;  // for a model whose scores are not divided by sqrt(head_dim)
};

// The first entry that a query sees. A window of 0 is none.
MEMSHIFT_HOST_DEVICE int FirstVisible(int visible, int window) {
  return window > 0 && visible > window ? visible - window : 0;
}

// Consecutive query rows of one sequence. Their `visible` counts never fall. Tiles stand in the
// order of their rows and of their slot maps.
struct AttentionTile {
  int32_t first_row;
  int32_t rows;
  int32_t first_slot;  // where the sequence's slot map starts in AttendOp::slots
};

// Row r attends to the first visible[r] entries of its sequence's slot map. Slot maps are in
// position order, so this is the mask "key position <= query position" for scattered queries too.
struct AttendOp {
  const Bf16* qkv;
  const int32_t* visible;  // [rows], each at least 1
  const int32_t* slots;
  const AttentionTile* tiles;  // each of at most Device::AttentionTileRows rows
  KvLayer pool;
  Bf16* out;  // [rows, query_heads * head_dim]
  int rows;
  int tile_count;
  HeadShape shape;
  // Each tile is one row of an answer. No cache keeps such rows, so they may round differently.
  bool decodes = false;
  int window = 0;  // A row sees only so many last ones of those entries.
  // Each head's score of one more key, whose value is zero.
  const Bf16* sinks = nullptr;  // [query_heads], or null
  // [rows, query_heads], with sinks or `keeps_sums`. With the latter it gets the log2 of each
  // softmax's denominator.
  float* log2_sums = nullptr;
  bool keeps_sums = false;
};

enum class Activation {
  kSilu,
  kGelu,         // as approximated by tanh
  kClampedSilu,  // g * sigmoid(1.702 * g) * (u + 1), with g at most 7 and u within 7 of 0
};

// out = activation(gate) * up
struct ActivateOp {
  // GELU is g * sigmoid(kGeluSlope * g + kGeluBend * g^3).
  static constexpr float kGeluSlope = 1.59576912F;
  static constexpr float kGeluBend = 0.044715F * kGeluSlope;
  static constexpr float kClampedSlope = 1.702F;
  static constexpr float kClamp = 7;

  MatrixView<const Bf16> gate_up;  // [rows, 2 * width]
  MatrixView<Bf16> out;            // [rows, width]
  Activation activation = Activation::kSilu;
};

// out[r] = in[indices[r]]. The two do not overlap.
struct GatherOp {
  MatrixView<const std::byte> in;
  const int32_t* indices;
  MatrixView<std::byte> out;
};

// Adds to mass[entry] the softmax weights that all rows and heads give to that entry of `slots`.
struct AttentionMassOp {
  const Bf16* qkv;
  const int32_t* visible;      // as in AttendOp
  const int32_t* first_slots;  // [rows]: where the row's slot map starts
  const int32_t* slots;        // [entries]
  const Bf16* keys;            // of the pool
  float* mass;                 // [entries]
  float* scratch;              // [rows, query_heads, 2]
  int rows;
  int entries;
  HeadShape shape;
  bool restart;  // takes `mass` as zero
  int window = 0;
};

// How a chunk's values are stored. The numbers are part of the stored format.
enum class Codec : int32_t { kBf16 = 0, kInt8 = 1, kInt4 = 2, kInt2 = 3 };

// A chunk that takes part in a pass. kernels/chunk_layout.h gives the layout of `data`.
struct ChunkUse {
  std::byte* data;
  int32_t tokens;
  int32_t first_token;           // of its entries in the per-token arrays of ChunkBatch
  int32_t first_layer;           // earlier layers of the pool are already filled
  int32_t first_sample[kSides];  // of its entries in MeanResidualsOp::samples
  int32_t samples[kSides];
  Codec codec;
};

// One layer of all the chunks of a pass.
struct ChunkBatch {
  const ChunkUse* chunks;
  const int32_t* rows;    // [tokens]: the qkv row in which a token is computed, or -1
  const int32_t* owners;  // [tokens]: the index of a token's chunk
  int chunk_count;
  int tokens;
  int layer;
  HeadShape shape;
};

// Writes the unrotated keys and the values of computed tokens into their chunks, which are bf16.
struct EncodeChunksOp {
  ChunkBatch batch;
  const Bf16* qkv;
};

// offsets[chunk][side] = the mean of (fresh - stored) over the chunk's samples, or 0 without any.
struct MeanResidualsOp {
  ChunkBatch batch;
  const Bf16* qkv;
  const int32_t* samples;  // computed tokens, counted from their chunk's start
  float* offsets;          // [chunks, 2, kv_heads * head_dim]
};

// How alike two tokens' residuals are taken to be. With c the cosine of their features, cut at 0,
// and d their distance in the prompt:
//   c^2 * (alike + alike_nearby * exp(-d / kNearby))
//   + note + note_alike * c + adjacent * exp(-d / kAdjacent)      the second line within one note
struct FitKernel {
  static constexpr float kNearby = 300;
  static constexpr float kAdjacent = 4;

  float alike;
  float alike_nearby;
  float note;
  float note_alike;
  float adjacent;
  float ridge;
};

// A regression costs its tokens times its samples, so a long prompt has several.
inline constexpr int kMostSamples = 128;

// Consecutive tokens of a ChunkBatch that share one regression; see kernels/fit_ops.h.
struct FitGroup {
  static constexpr int32_t kEachLayer = -1;

  int32_t first_token;
  int32_t tokens;
  int32_t first_sample;
  int32_t samples;  // from 1 to kMostSamples
  int32_t feature_layer;
  FitKernel kernel;

  MEMSHIFT_HOST_DEVICE int FeatureLayer(int layer) const {
    return feature_layer == kEachLayer ? layer : feature_layer;
  }
};

// The regressions of a ChunkBatch.
struct FitBatch {
  static constexpr int kResidualPadding = 32;

  const FitGroup* groups;
  const int32_t* token_groups;  // [tokens]: the index of a token's group, or -1
  const int32_t* samples;       // computed tokens of the ChunkBatch
  float* coefficients;          // [tokens, kMostSamples]
  Bf16* residuals;              // [samples, 2, kv_heads * head_dim], and then padding
  int group_count;
  int sample_count;
  int most_samples;  // of one group

  MEMSHIFT_HOST_DEVICE const FitGroup* GroupOf(int token) const {
    return group_count > 0 && token_groups[token] >= 0 ? groups + token_groups[token] : nullptr;
  }
};

// For each token that is not computed: pool[slot] = stored + correction, then RoPE on keys. The
// correction is coefficients * residuals in a FitGroup, and otherwise weight * offset.
struct LoadChunksOp {
  ChunkBatch batch;
  const float* offsets;      // [chunks, 2, kv_heads * head_dim]
  const float* weights;      // [tokens, 2]
  const int32_t* positions;  // [tokens]
  const int32_t* slots;      // [tokens]
  const float* rope;
  KvLayer pool;
  FitBatch fit;
};

// squares[side][token] = |fresh - stored|^2 over all heads. Every token is computed.
struct DivergenceOp {
  ChunkBatch batch;
  const Bf16* qkv;
  float* squares;  // [2, tokens]
};

// ranks[side][token] = how many tokens of its chunk score higher, the earlier winning a tie.
// A chunk's top k are its tokens of rank below k.
struct RankTokensOp {
  ChunkBatch batch;
  const float* scores;  // [2, tokens]
  int32_t* ranks;       // [2, tokens]
};

}  // namespace memshift
