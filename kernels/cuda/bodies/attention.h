// What surrounds the library's general attention kernel. Tiles are cut into parts that fill one of
// its blocks, and each part becomes a "request" from the part's first visible key to its last.
// Where parts are too few to fill the GPU, as with probes and decode, a part's keys are split over
// several requests, whose results are then merged.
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
  AttendOp op;
  int block_queries;  // query heads of one KV head that a block takes, over all its rows
  int parts;          // of each tile; the last ones may be empty
  int splits;
  int split_step;  // A split has a multiple of this many keys.
  AttentionRequests requests;
  // With more than one split.
  Bf16* partial_out;  // [splits, rows, query heads, head_dim]
  float* log2_sums;   // [splits, rows, query heads]: of each softmax's denominator

  MEMSHIFT_HOST_DEVICE int part_rows() const { return block_queries / op.shape.group(); }
  MEMSHIFT_HOST_DEVICE int part_count() const { return op.tile_count * parts; }
  MEMSHIFT_HOST_DEVICE int request_count() const { return part_count() * splits; }
  MEMSHIFT_HOST_DEVICE AttentionTile Part(int index) const {
    const AttentionTile tile = op.tiles[index / parts];
    const int first = index % parts * part_rows();
    const int left = tile.rows - first;
    return {tile.first_row + first, left < part_rows() ? left : part_rows(), tile.first_slot};
  }
  MEMSHIFT_HOST_DEVICE int Keys(const AttentionTile& part) const {
    return part.rows > 0 ? op.visible[part.first_row + part.rows - 1] : 0;
  }
  MEMSHIFT_HOST_DEVICE int FirstKey(const AttentionTile& part) const {
    return part.rows > 0 ? FirstVisible(op.visible[part.first_row], op.window) : 0;
  }
  // Where a launch writes the log2 of each denominator, if anything reads them.
  float* Log2Sums() const {
    return splits > 1 ? log2_sums : op.sinks != nullptr || op.keeps_sums ? op.log2_sums : nullptr;
  }
  MEMSHIFT_HOST_DEVICE int SplitKeys(const AttentionTile& part) const {
    const int step = splits * split_step;
    return (Keys(part) - FirstKey(part) + step - 1) / step * split_step;
  }
};

struct PlanAttention : AttentionJob {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {part_count(), splits}; }
  MEMSHIFT_HOST_DEVICE void operator()(int index, int split) const {
    // Later parts see more keys; starting with them leaves short work to even out the end.
    const AttentionTile part = Part(part_count() - 1 - index);
    const int request = index * splits + split;
    const int first_key = FirstKey(part) + split * SplitKeys(part);
    const int left = Keys(part) - first_key;
    requests.own_index[request] = request;
    requests.zeros[request] = 0;
    requests.first_row[request] = part.first_row;
    requests.rows[request] = part.rows > 0 ? part.rows : 1;
    requests.first_out_row[request] = split * op.rows + part.first_row;
    requests.first_key[request] = first_key;
    requests.keys[request] = left < SplitKeys(part) ? left : SplitKeys(part);
    requests.first_slot[request] = part.first_slot + first_key;
    requests.has_keys[request] = left > 0;
    if (request == 0) {
      const AttentionTile last = op.tiles[op.tile_count - 1];
      requests.first_slot[request_count()] = last.first_slot + Keys(last);
    }
  }
};

MEMSHIFT_HOST_DEVICE float Log2Sink(const AttendOp& op, int head) {
  return op.sinks == nullptr ? -INFINITY : ToFloat(op.sinks[head]) * 1.44269504F;
}

// After a launch with one split. With more, the merge adds them.
struct AddSinks : AttendOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {rows * shape.query_heads, shape.head_dim / kPack};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t query, int column) const {
    Bf16* place = out + query * shape.head_dim + column * kPack;
    Floats kept{};
    AddScaled(Load(place),
              1 / (1 + exp2f(Log2Sink(*this, query % shape.query_heads) - log2_sums[query])), kept);
    Store(kept, place);
  }
};

// After that, where the sums are kept.
struct AddSinksToSums : AttendOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {rows, shape.query_heads}; }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t row, int head) const {
    float& sum = log2_sums[row * shape.query_heads + head];
    const float sink = Log2Sink(*this, head);
    sum = fmaxf(sum, sink) + log2f(1 + exp2f(-fabsf(sum - sink)));
  }
};

// A "row" here is one place in one part. It reads only the splits in which its query sees a key.
struct MergeAttention : AttentionJob {
  int most_rows;  // of a part

  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {part_count() * most_rows, op.shape.query_width() / kPack};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int place, int column) const {
    const AttentionTile part = Part(place / most_rows);
    if (place % most_rows >= part.rows) return;
    const int row = part.first_row + place % most_rows;
    const int first = (FirstVisible(op.visible[row], op.window) - FirstKey(part)) / SplitKeys(part);
    const int seen = (op.visible[row] - FirstKey(part) - 1) / SplitKeys(part) + 1;
    const int64_t width = op.shape.query_width();
    const float* log2_sum =
        log2_sums + row * op.shape.query_heads + column * kPack / op.shape.head_dim;
    const int stride = op.rows * op.shape.query_heads;

    const float sink = Log2Sink(op, column * kPack / op.shape.head_dim);
    float most = sink;
    for (int split = first; split < seen; ++split) most = fmaxf(most, log2_sum[split * stride]);
    Floats sum{};
    float total = exp2f(sink - most);
    for (int split = first; split < seen; ++split) {
      const float weight = exp2f(log2_sum[split * stride] - most);
      AddScaled(Load(partial_out + (split * op.rows + row) * width + column * kPack), weight, sum);
      total += weight;
    }
    for (float& value : sum.at) value /= total;
    Store(sum, op.out + row * width + column * kPack);
    if (op.keeps_sums && column * kPack % op.shape.head_dim == 0)
      op.log2_sums[log2_sum - log2_sums] = most + log2f(total);
  }
};

}  // namespace memshift::gpu
