// What surrounds the library's attention. Each tile becomes a "request" of its own, which ends at
// the tile's last visible key. Where tiles are too few to fill the GPU, as with probes and decode,
// a tile's keys are split over several requests, whose results are then merged.
#pragma once

#include <cmath>

#include "kernels/cuda/bodies/body.h"

namespace memshift::gpu {

// Each array has an element per request.
struct AttentionRequests {
  int32_t* own_index;
  int32_t* zeros;
  int32_t* first_row;
  int32_t* rows;
  int32_t* first_out_row;
  int32_t* first_key;
  int32_t* keys;
  int32_t* first_slot;  // and one more: the end of all slot maps
  bool* has_keys;
};

struct AttentionJob {
  static constexpr int kLeastSplitKeys = 256;

  AttendOp op;
  int splits;
  AttentionRequests requests;
  // With more than one split.
  Bf16* partial_out;  // [splits, rows, query heads, head_dim]
  float* log2_sums;   // [splits, rows, query heads]: of each softmax's denominator

  MEMSHIFT_HOST_DEVICE int request_count() const { return op.tile_count * splits; }
  MEMSHIFT_HOST_DEVICE int Keys(const AttentionTile& tile) const {
    return op.visible[tile.first_row + tile.rows - 1];
  }
  MEMSHIFT_HOST_DEVICE int SplitKeys(const AttentionTile& tile) const {
    const int step = splits * kLeastSplitKeys;
    return (Keys(tile) + step - 1) / step * kLeastSplitKeys;
  }
  // The mask. `query` and `key` count from the request's first. The kernel also asks about the
  // queries that pad a tile, and discards their results.
  MEMSHIFT_HOST_DEVICE bool Sees(int request, int query, int key) const {
    const int last = requests.rows[request] - 1;
    return requests.first_key[request] + key <
           op.visible[requests.first_row[request] + (query < last ? query : last)];
  }
};

struct PlanAttention : AttentionJob {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {op.tile_count, splits}; }
  MEMSHIFT_HOST_DEVICE void operator()(int index, int split) const {
    // Later tiles see more keys; starting with them leaves short work to even out the end.
    const AttentionTile tile = op.tiles[op.tile_count - 1 - index];
    const int request = index * splits + split;
    const int first_key = split * SplitKeys(tile);
    const int left = Keys(tile) - first_key;
    requests.own_index[request] = request;
    requests.zeros[request] = 0;
    requests.first_row[request] = tile.first_row;
    requests.rows[request] = tile.rows;
    requests.first_out_row[request] = split * op.rows + tile.first_row;
    requests.first_key[request] = first_key;
    requests.keys[request] = left < SplitKeys(tile) ? left : SplitKeys(tile);
    requests.first_slot[request] = tile.first_slot + first_key;
    requests.has_keys[request] = left > 0;
    if (request == 0) requests.first_slot[request_count()] = tile.first_slot + Keys(tile);
  }
};

// A "row" here is one place in one tile. It reads only the splits in which its query sees a key.
struct MergeAttention : AttentionJob {
  int tile_rows;

  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {op.tile_count * tile_rows, op.shape.query_width() / kPack};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int place, int column) const {
    const AttentionTile tile = op.tiles[place / tile_rows];
    if (place % tile_rows >= tile.rows) return;
    const int row = tile.first_row + place % tile_rows;
    const int seen = (op.visible[row] - 1) / SplitKeys(tile) + 1;
    const int64_t width = op.shape.query_width();
    const float* log2_sum =
        log2_sums + row * op.shape.query_heads + column * kPack / op.shape.head_dim;
    const int stride = op.rows * op.shape.query_heads;

    float most = log2_sum[0];
    for (int split = 1; split < seen; ++split) most = fmaxf(most, log2_sum[split * stride]);
    Floats sum{};
    float total = 0;
    for (int split = 0; split < seen; ++split) {
      const float weight = exp2f(log2_sum[split * stride] - most);
      AddScaled(Load(partial_out + (split * op.rows + row) * width + column * kPack), weight, sum);
      total += weight;
    }
    for (float& value : sum.at) value /= total;
    Store(sum, op.out + row * width + column * kPack);
  }
};

}  // namespace memshift::gpu
