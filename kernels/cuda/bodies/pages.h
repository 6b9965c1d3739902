// The bodies of kernels/page_ops.h. They read pages where they lie, in pinned host memory, with
// neighbouring threads on neighbouring bytes.
#pragma once

#include <cmath>

#include "kernels/cuda/bodies/body.h"
#include "kernels/page_ops.h"

namespace memshift::gpu {

// kPack channels of a paged row, from one load of their codes.
MEMSHIFT_HOST_DEVICE Floats LoadPaged(const PageBlock& block, int side, int token, int first) {
  const uint64_t codes =
      *reinterpret_cast<const uint64_t*>(block.Key(token) + side * block.head_dim + first);
  Floats out{};
  if (side == kValue) {
    const float step = block.value_steps()[token];
    for (int i = 0; i < kPack; ++i) out.at[i] = step * static_cast<int8_t>(codes >> 8 * i);
    return out;
  }
  out = Load(block.lows() + first);
  const Floats steps = Load(block.steps() + first);
  for (int i = 0; i < kPack; ++i) out.at[i] += steps.at[i] * static_cast<uint8_t>(codes >> 8 * i);
  return out;
}

struct ExpandRows : ExpandRowsOp {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {entries, batch.shape.kv_width() / kPack}; }
  MEMSHIFT_HOST_DEVICE void operator()(int64_t entry, int column) const {
    const int64_t width = batch.shape.kv_width();
    const int dim = batch.shape.head_dim;
    const int first = column * kPack;
    const int32_t source = sources[entry];
    for (int side = 0; side < kSides; ++side) {
      Store(source >= 0 ? Load(pool.Side(side) + source * width + first)
                        : LoadPaged(batch.Block(~source / kPageTokens, first / dim), side,
                                    ~source % kPageTokens, first % dim),
            out.Side(side) + entry * width + first);
    }
  }
};

// A "query" is one head of one scanning row.
struct PageScan : ScanPagesOp {
  MEMSHIFT_HOST_DEVICE int queries() const { return row_count * batch.shape.query_heads; }
  MEMSHIFT_HOST_DEVICE ScanningRow RowOf(int query) const {
    return rows[query / batch.shape.query_heads];
  }
  MEMSHIFT_HOST_DEVICE int HeadOf(int query) const { return query % batch.shape.query_heads; }
  // Among all heads of all the pass's rows.
  MEMSHIFT_HOST_DEVICE int64_t PlaceOf(int query) const {
    return int64_t{RowOf(query).row} * batch.shape.query_heads + HeadOf(query);
  }
  MEMSHIFT_HOST_DEVICE const Bf16* Vector(int query) const {
    return qkv + int64_t{RowOf(query).row} * batch.shape.qkv_width() +
           HeadOf(query) * batch.shape.head_dim;
  }
  MEMSHIFT_HOST_DEVICE PageBlock BlockOf(int query, int page) const {
    return batch.Block(RowOf(query).first_page + page, HeadOf(query) / batch.shape.group());
  }
  // Negative once the row is fetched.
  MEMSHIFT_HOST_DEVICE float& Weight(int64_t query, int column) const {
    return weights[query * most_pages * kPageTokens + column];
  }
  MEMSHIFT_HOST_DEVICE float* PageSum(int64_t query, int page) const {
    return page_sums + (query * most_pages + page) * batch.shape.head_dim;
  }
  MEMSHIFT_HOST_DEVICE float WeightOf(int query, float dot) const {
    const float score = dot * 1.44269504F / sqrtf(static_cast<float>(batch.shape.head_dim));
    return exp2f(fminf(score - log2_sums[PlaceOf(query)], kMostLog2Weight));
  }
};

// A thread takes one token for several of the queries that share its key, and so loads it once.
struct EstimateWeights : PageScan {
  static constexpr int kHeads = 8;

  MEMSHIFT_HOST_DEVICE int bundles() const { return (batch.shape.group() + kHeads - 1) / kHeads; }
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {row_count * batch.shape.kv_heads * bundles(), most_pages * kPageTokens};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int bundle, int column) const {
    const int before = bundle % bundles() * kHeads;
    const int query = bundle / bundles() * batch.shape.group() + before;
    const int heads = batch.shape.group() - before;
    const int page = column / kPageTokens;
    const int token = column % kPageTokens;
    const ScanningRow row = RowOf(query);
    const bool is_read =
        page < row.pages && (batch.pages[row.first_page + page].tokens >> token & 1) != 0;
    float dots[kHeads] = {};
    if (is_read) Multiply(BlockOf(query, page), token, Vector(query), heads, dots);
    for (int head = 0; head < kHeads; ++head) {
      if (head < heads)
        Weight(query + head, column) = is_read ? WeightOf(query + head, dots[head]) : 0;
    }
  }

  static MEMSHIFT_HOST_DEVICE void Multiply(const PageBlock& block, int token, const Bf16* vectors,
                                            int heads, float* dots) {
    for (int first = 0; first < block.head_dim; first += kPack) {
      const uint32_t word = block.scan_words()[first / kPack * kPageTokens + token];
      const Floats steps = Load(block.steps() + first);
      Floats key = Load(block.lows() + first);
      for (int i = 0; i < kPack; ++i)
        key.at[i] += steps.at[i] * (PageBlock::kScanStep * (word >> (i % 4 * 8 + i / 4 * 4) & 0xf) +
                                    PageBlock::kScanMiddle);
      for (int head = 0; head < kHeads; ++head) {
        if (head >= heads) continue;
        const Floats part = Load(vectors + head * block.head_dim + first);
        for (int i = 0; i < kPack; ++i) dots[head] += part.at[i] * key.at[i];
      }
    }
  }
};

struct FetchKeys : PageScan {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {queries(), most_pages * kPageTokens}; }
  MEMSHIFT_HOST_DEVICE float Add(int query, int column) const { return Weight(query, column); }
  MEMSHIFT_HOST_DEVICE void Finish(int query, int column, float sum) const {
    if (Weight(query, column) <= fetch_share * (1 + sum)) return;
    const PageBlock block = BlockOf(query, column / kPageTokens);
    float dot = 0;
    for (int first = 0; first < block.head_dim; first += kPack) {
      const Floats key = LoadPaged(block, kKey, column % kPageTokens, first);
      const Floats part = Load(Vector(query) + first);
      for (int i = 0; i < kPack; ++i) dot += part.at[i] * key.at[i];
    }
    Weight(query, column) = -WeightOf(query, dot);
  }
};

struct SumPageValues : PageScan {
  MEMSHIFT_HOST_DEVICE Extent extent() const {
    return {queries() * most_pages, batch.shape.head_dim / kPack};
  }
  MEMSHIFT_HOST_DEVICE void operator()(int item, int column) const {
    const int query = item / most_pages;
    const int page = item % most_pages;
    if (page >= RowOf(query).pages) return;
    const PageBlock block = BlockOf(query, page);
    Floats sum{};
    float rest = 0;
    for (int token = 0; token < kPageTokens; ++token) {
      const float weight = Weight(query, page * kPageTokens + token);
      if (weight < 0) AddScaled(LoadPaged(block, kValue, token, column * kPack), -weight, sum);
      rest += fmaxf(weight, 0);
    }
    AddScaled(Load(block.mean_value() + column * kPack), rest, sum);
    Store(sum, PageSum(query, page) + column * kPack);
  }
};

struct CountFetched : PageScan {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {queries(), most_pages * kPageTokens}; }
  MEMSHIFT_HOST_DEVICE float Add(int query, int column) const {
    return Weight(query, column) < 0 ? 1 : 0;
  }
  MEMSHIFT_HOST_DEVICE void Finish(int query, int column, float count) const {
    if (column == 0)
      fetched[RowOf(query).tally * batch.shape.query_heads + HeadOf(query)] +=
          static_cast<int32_t>(count);
  }
};

// Its columns are tokens while it sums, and then the first ones are channels.
struct MergePages : PageScan {
  MEMSHIFT_HOST_DEVICE Extent extent() const { return {queries(), most_pages * kPageTokens}; }
  MEMSHIFT_HOST_DEVICE float Add(int query, int column) const {
    return fabsf(Weight(query, column));
  }
  MEMSHIFT_HOST_DEVICE void Finish(int query, int column, float weight) const {
    const int first = column * kPack;
    if (first >= batch.shape.head_dim) return;
    Bf16* place = out + PlaceOf(query) * batch.shape.head_dim + first;
    Floats sum = Load(place);
    for (int page = 0; page < RowOf(query).pages; ++page)
      AddScaled(Load(PageSum(query, page) + first), 1, sum);
    for (float& value : sum.at) value /= 1 + weight;
    Store(sum, place);
  }
};

}  // namespace memshift::gpu
