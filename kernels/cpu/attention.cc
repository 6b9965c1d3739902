// Tiled attention with an online softmax. Scores are held transposed, [key][query], with one query
// head of one row in each SIMD lane. The softmax then needs no sums across lanes, the heads that
// share a KV head share its loads, and keys need no transposing.
#include "kernels/cpu/attention.h"

#include <hwy/aligned_allocator.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <vector>

#include "kernels/cpu/attention_math.h"

namespace memshift::cpu {
namespace {

constexpr int kStepKeys = 64;
constexpr int kTileColumns = 6 * kBlockColumns;

int RoundUp(int value, int step) { return (value + step - 1) / step * step; }

// The running state of up to kBlockColumns queries.
struct alignas(64) Block {
  float maxima[kBlockColumns];
  float sums[kBlockColumns];
  int32_t visible[kBlockColumns];
  float* queries;  // [depth, kBlockColumns]
  float* out;      // [head_dim, kBlockColumns]
  int columns;
};

// One thread's working memory, and the attention of one tile and KV head at a time.
class TileAttention {
 public:
  TileAttention(const AttendOp& op, bool bf16)
      : op_(op),
        bf16_(bf16),
        dim_(op.shape.head_dim),
        depth_(bf16 ? dim_ / 2 : dim_),
        blocks_(RoundUp(std::max(kTileColumns, op.shape.group()), kBlockColumns) / kBlockColumns),
        memory_(hwy::AllocateAligned<float>(2 * kStepKeys * (dim_ + kBlockColumns) +
                                            blocks_.size() * 2 * dim_ * kBlockColumns)) {
    float* next = memory_.get();
    const auto take = [&](int count) { return (next += count) - count; };
    keys_ = take(kStepKeys * dim_);
    values_ = take(kStepKeys * dim_);
    scores_ = take(kStepKeys * kBlockColumns);
    pairs_ = reinterpret_cast<uint32_t*>(take(kStepKeys * kBlockColumns));
    for (Block& block : blocks_) {
      block.queries = take(dim_ * kBlockColumns);
      block.out = take(dim_ * kBlockColumns);
    }
  }

  void Run(const AttentionTile& tile, int kv_head) {
    tile_ = tile;
    kv_head_ = kv_head;
    const int columns = tile.rows * op_.shape.group();
    const int block_count = RoundUp(columns, kBlockColumns) / kBlockColumns;
    for (int b = 0; b < block_count; ++b) StartBlock(b, columns);
    const int visible = op_.visible[tile.first_row + tile.rows - 1];
    const int lowest = FirstVisible(op_.visible[tile.first_row], op_.window);
    for (int first_key = lowest / kStepKeys * kStepKeys; first_key < visible;
         first_key += kStepKeys) {
      LoadKeys(first_key, lowest, visible);
      for (int b = 0; b < block_count; ++b) Step(blocks_[b], first_key);
    }
    for (int column = 0; column < columns; ++column) FinishColumn(column);
  }

 private:
  int64_t Row(int column) const { return tile_.first_row + column / op_.shape.group(); }
  int HeadOffset(int column) const {
    return (kv_head_ * op_.shape.group() + column % op_.shape.group()) * dim_;
  }

  // Lanes past the last column repeat it, and are never read back.
  void StartBlock(int index, int columns) {
    Block& block = blocks_[index];
    const int first = index * kBlockColumns;
    block.columns = RoundUp(std::min(kBlockColumns, columns - first), kColumnStep);
    for (int lane = 0; lane < block.columns; ++lane) {
      const int column = std::min(first + lane, columns - 1);
      const Bf16* query = op_.qkv + Row(column) * op_.shape.qkv_width() + HeadOffset(column);
      for (int k = 0; k < depth_; ++k) {
        float* element = block.queries + k * kBlockColumns + lane;
        if (bf16_) {
          std::memcpy(element, query + 2 * k, sizeof(float));
        } else {
          *element = ToFloat(query[k]);
        }
      }
      block.visible[lane] = op_.visible[Row(column)];
      block.maxima[lane] = -1e20F;  // above a masked score, since a whole step may be masked
      block.sums[lane] = 0;
      if (op_.sinks == nullptr) continue;
      block.maxima[lane] =
          ToFloat(op_.sinks[HeadOffset(column) / dim_]) * std::sqrt(static_cast<float>(dim_));
      block.sums[lane] = 1;
    }
    std::fill_n(block.out, dim_ * kBlockColumns, 0.0F);
  }

  // Keys that no row sees repeat the nearest that one does, and are masked.
  void LoadKeys(int first_key, int lowest, int visible) {
    const auto row = [&](int side, int key) {
      const int64_t slot =
          op_.slots[tile_.first_slot + std::clamp(first_key + key, lowest, visible - 1)];
      return op_.pool.sides[side] + slot * op_.shape.kv_width() + kv_head_ * dim_;
    };
    const int count = RoundUp(std::min(kStepKeys, visible - first_key), 8);
    for (int key = 0; key < count; ++key) {
      for (int side = 0; side < kSides; ++side) {
        const Bf16* ahead = row(side, key + kStepKeys);
        for (int i = 0; i < dim_; i += 32) __builtin_prefetch(ahead + i, 0, 2);
      }
      if (!bf16_) {
        math_.widen(row(kKey, key), dim_, keys_ + key * dim_);
        math_.widen(row(kValue, key), dim_, values_ + key * dim_);
        continue;
      }
      std::memcpy(keys_ + key * depth_, row(kKey, key), dim_ * sizeof(Bf16));
      if (key % 2 == 0) {
        math_.interleave(row(kValue, key), row(kValue, key + 1), dim_,
                         reinterpret_cast<uint32_t*>(values_) + key / 2 * dim_);
      }
    }
  }

  void Step(Block& block, int first_key) {
    const int remaining = block.visible[block.columns - 1] - first_key;
    if (remaining <= 0 || first_key + kStepKeys <= FirstVisible(block.visible[0], op_.window))
      return;
    const int keys = RoundUp(std::min(kStepKeys, remaining), 8);
    const bool masks = first_key + keys > block.visible[0] ||
                       first_key < FirstVisible(block.visible[block.columns - 1], op_.window);
    const auto product = bf16_ ? Bf16Product : loops_.float_product;
    alignas(64) float rescale[kBlockColumns];
    product({.left = keys_,
             .row_stride = depth_,
             .depth_stride = 1,
             .right = block.queries,
             .out = scores_,
             .rescale = nullptr,
             .rows = keys,
             .depth = depth_,
             .columns = block.columns});
    loops_.softmax_step({.scores = scores_,
                         .pairs = bf16_ ? pairs_ : nullptr,
                         .visible = masks ? block.visible : nullptr,
                         .maxima = block.maxima,
                         .sums = block.sums,
                         .rescale = rescale,
                         .first_key = first_key,
                         .window = op_.window,
                         .keys = keys,
                         .columns = block.columns,
                         .scale = scale_});
    product({.left = values_,
             .row_stride = 1,
             .depth_stride = dim_,
             .right = bf16_ ? static_cast<void*>(pairs_) : scores_,
             .out = block.out,
             .rescale = rescale,
             .rows = dim_,
             .depth = bf16_ ? keys / 2 : keys,
             .columns = block.columns});
  }

  void FinishColumn(int column) {
    const Block& block = blocks_[column / kBlockColumns];
    const int lane = column % kBlockColumns;
    const float inverse = 1.0F / block.sums[lane];
    for (int i = 0; i < dim_; ++i) keys_[i] = block.out[i * kBlockColumns + lane] * inverse;
    math_.narrow(keys_, dim_, op_.out + Row(column) * op_.shape.query_width() + HeadOffset(column));
    if (!op_.keeps_sums) return;
    op_.log2_sums[Row(column) * op_.shape.query_heads + HeadOffset(column) / dim_] =
        block.maxima[lane] * scale_ + std::log2(block.sums[lane]);
  }

  const VectorMath& math_ = Math();
  const AttentionMath& loops_ = AttentionLoops();
  const AttendOp& op_;
  const bool bf16_;
  const int dim_;
  const int depth_;  // 32-bit elements in a head
  const float scale_ = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(dim_));
  std::vector<Block> blocks_;
  hwy::AlignedFreeUniquePtr<float[]> memory_;
  float* keys_;
  float* values_;
  float* scores_;
  uint32_t* pairs_;
  AttentionTile tile_{};
  int kv_head_ = 0;
};

}  // namespace

int AttentionTileRows(const HeadShape& shape) { return std::max(1, kTileColumns / shape.group()); }

void Attend(const AttendOp& op, bool bf16_products) {
  const int heads = op.shape.kv_heads;
#pragma omp parallel
  {
    TileAttention attention(op, bf16_products);
    // Later tiles see more keys; starting with them leaves short work to even out the end.
#pragma omp for schedule(dynamic) nowait
    for (int item = op.tile_count * heads - 1; item >= 0; --item) {
      attention.Run(op.tiles[item / heads], item % heads);
    }
  }
}

}  // namespace memshift::cpu
