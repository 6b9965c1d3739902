#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <vector>

#include "kernels/cpu/page_math.h"
#include "kernels/cpu/row_ops.h"
#include "kernels/cpu/vector_math.h"

namespace memshift::cpu {
namespace {

// So many rows go through a page while it is in the nearest cache. The next reuse their scratch.
constexpr int kRowsAtOnce = 8;
constexpr int kSpanPages = 8;  // that a thread takes at a time
constexpr size_t kCacheLine = 64;

void Prefetch(const void* data, size_t bytes) {
  for (size_t at = 0; at < bytes; at += kCacheLine)
    __builtin_prefetch(static_cast<const char*>(data) + at);
}

// One thread's share of some rows of a ScanPagesOp. `index` counts among those rows.
class Scanner {
 public:
  explicit Scanner(const ScanPagesOp& op)
      : op_(op), queries_(kRowsAtOnce * shape_.query_width()), sum_(dim_) {}

  void Start(int first, int count) {
    rows_ = op_.rows + first;
    count_ = count;
    const int width = shape_.query_width();
    std::ranges::fill(queries_, 0.0F);
    for (int index = 0; index < count; ++index) {
      Math().add_scaled(op_.qkv + int64_t{rows_[index].row} * shape_.qkv_width(),
                        std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(dim_)), width,
                        &queries_[index * width]);
    }
  }

  void Scan(int kv_head, int first_page) const {
    for (int page = first_page; page < first_page + kSpanPages; ++page) {
      for (int index = 0; index < count_; ++index) {
        if (page < rows_[index].pages) ScanPage(index, kv_head, page);
      }
    }
  }

  void Merge(int index, int head) {
    const ScanningRow& row = rows_[index];
    const float* sums = PageSums(index, head);
    const float least = op_.fetch_share * std::accumulate(sums, sums + row.pages, 1.0F);
    Bf16* out = op_.out + (int64_t{row.row} * shape_.query_heads + head) * dim_;
    Math().widen(out, dim_, sum_.data());
    float total = 1;
    picked_.clear();
    for (int page = 0; page < row.pages; ++page) {
      const PageBlock block = op_.batch.Block(row.first_page + page, head / shape_.group());
      float rest = sums[page];
      uint64_t tokens = rest > least ? loops_.pick(Weights(index, head, page), least, &rest) : 0;
      // All are asked for before any is used, since each is a miss in the caches.
      for (; tokens != 0; tokens &= tokens - 1) {
        const int token = picked_.emplace_back(block, std::countr_zero(tokens)).second;
        Prefetch(block.Key(token), kSides * dim_ + kCacheLine - 1);
        __builtin_prefetch(block.value_steps() + token);
      }
      Math().add_scaled(block.mean_value(), rest, dim_, sum_.data());
      total += rest;
    }
    for (const auto& [block, token] : picked_)
      total += loops_.fetch(block, token, Query(index, head), Log2Sum(row, head), sum_.data());
    for (float& value : sum_) value /= total;
    Math().narrow(sum_.data(), dim_, out);
    op_.fetched[row.tally * shape_.query_heads + head] += picked_.size();
  }

 private:
  void ScanPage(int index, int kv_head, int page) const {
    const ScanningRow& row = rows_[index];
    const int own = row.first_page + page;
    // Pages lie far apart, so the hardware cannot guess the next.
    if (page + 1 < row.pages && (index == 0 || rows_[index - 1].first_page != row.first_page))
      Prefetch(op_.batch.Block(own + 1, kv_head).data, PageBlock::ScanBytes(dim_));
    const int end = (kv_head + 1) * shape_.group();
    for (int head = end - shape_.group(); head < end; head += kScanHeads) {
      loops_.scan(op_.batch.Block(own, kv_head), Query(index, head),
                  std::min(kScanHeads, end - head), Weights(index, head, page),
                  int64_t{op_.most_pages} * kPageTokens);
    }
    for (int head = end - shape_.group(); head < end; ++head) {
      PageSums(index, head)[page] =
          loops_.weigh(Weights(index, head, page), op_.batch.pages[own].tokens, Log2Sum(row, head));
    }
  }

  int64_t FirstPageOf(int64_t index, int head) const {
    return (index * shape_.query_heads + head) * op_.most_pages;
  }
  float* Weights(int index, int head, int page) const {
    return op_.weights + (FirstPageOf(index, head) + page) * kPageTokens;
  }
  float* PageSums(int index, int head) const { return op_.page_sums + FirstPageOf(index, head); }
  const float* Query(int index, int head) const {
    return &queries_[index * shape_.query_width() + head * dim_];
  }
  float Log2Sum(const ScanningRow& row, int head) const {
    return op_.log2_sums[int64_t{row.row} * shape_.query_heads + head];
  }

  const ScanPagesOp& op_;
  const PageMath& loops_ = PageLoops();
  const HeadShape shape_ = op_.batch.shape;
  const int dim_ = shape_.head_dim;
  const ScanningRow* rows_ = nullptr;
  int count_ = 0;
  std::vector<float> queries_;  // scaled to give log2 scores
  std::vector<float> sum_;
  std::vector<std::pair<PageBlock, int>> picked_;
};

}  // namespace

void Compute(const ExpandRowsOp& op) {
  const HeadShape& shape = op.batch.shape;
  const int64_t width = shape.kv_width();
#pragma omp parallel for schedule(dynamic, 4 * kPageTokens)
  for (int entry = 0; entry < op.entries; ++entry) {
    Bf16* key = op.out.sides[kKey] + entry * width;
    Bf16* value = op.out.sides[kValue] + entry * width;
    if (const int32_t slot = op.sources[entry]; slot >= 0) {
      std::memcpy(key, op.pool.sides[kKey] + slot * width, width * sizeof(Bf16));
      std::memcpy(value, op.pool.sides[kValue] + slot * width, width * sizeof(Bf16));
      continue;
    }
    const int place = ~op.sources[entry];
    for (int head = 0; head < shape.kv_heads; ++head) {
      PageLoops().decode(op.batch.Block(place / kPageTokens, head), place % kPageTokens,
                         key + head * shape.head_dim, value + head * shape.head_dim);
    }
  }
}

void Compute(const ScanPagesOp& op) {
  const HeadShape& shape = op.batch.shape;
  const int spans = (op.most_pages + kSpanPages - 1) / kSpanPages;
#pragma omp parallel
  {
    Scanner scanner(op);
    for (int first = 0; first < op.row_count; first += kRowsAtOnce) {
      const int count = std::min(kRowsAtOnce, op.row_count - first);
      scanner.Start(first, count);
#pragma omp for
      for (int item = 0; item < shape.kv_heads * spans; ++item)
        scanner.Scan(item / spans, item % spans * kSpanPages);
#pragma omp for schedule(dynamic)
      for (int item = 0; item < count * shape.query_heads; ++item)
        scanner.Merge(item % count, item / count);
    }
  }
}

}  // namespace memshift::cpu
