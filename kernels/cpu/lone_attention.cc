// A decode step's attention. Threads share a row's keys in spans of a fixed length, so the result
// does not depend on their number, and each reads whole rows of the pool.
#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/cpu/attention.h"
#include "kernels/cpu/attention_math.h"

namespace memshift::cpu {
namespace {

struct KeySpan {
  int row;
  const int32_t* slots;
  int keys;
};

// Each span's own softmax, and their sum.
class SpanResults {
 public:
  SpanResults(const AttendOp& op, int spans, std::vector<float>& memory) : op_(op) {
    memory.resize(std::max<size_t>(memory.size(), int64_t{spans} * heads_ * (dim_ + 2)));
    maxima_ = memory.data();
    sums_ = maxima_ + int64_t{spans} * heads_;
    values_ = sums_ + int64_t{spans} * heads_;
  }

  void Compute(int64_t index, const KeySpan& span, float* queries) const {
    const HeadShape& shape = op_.shape;
    Math().widen(op_.qkv + int64_t{span.row} * shape.qkv_width(), shape.query_width(), queries);
    for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
      const int end = (kv_head + 1) * shape.group();
      for (int head = end - shape.group(); head < end; head += kSpanHeads) {
        const int64_t at = index * heads_ + head;
        AttentionLoops().attend_span({.queries = queries + head * dim_,
                                      .keys = op_.pool.sides[kKey] + kv_head * dim_,
                                      .values = op_.pool.sides[kValue] + kv_head * dim_,
                                      .slots = span.slots,
                                      .maxima = maxima_ + at,
                                      .sums = sums_ + at,
                                      .out = values_ + at * dim_,
                                      .stride = shape.kv_width(),
                                      .count = span.keys,
                                      .heads = std::min(kSpanHeads, end - head),
                                      .head_dim = dim_,
                                      .scale = scale_});
      }
    }
  }

  // Spans [first, end) are the row's.
  void Join(int64_t row, int head, int64_t first, int64_t end, float* sum) const {
    const float sink =
        op_.sinks == nullptr ? -INFINITY : ToFloat(op_.sinks[head]) * std::numbers::log2e_v<float>;
    float most = sink;
    for (int64_t span = first; span < end; ++span)
      most = std::max(most, maxima_[span * heads_ + head]);
    float total = std::exp2(sink - most);
    std::fill_n(sum, dim_, 0.0F);
    for (int64_t span = first; span < end; ++span) {
      const int64_t at = span * heads_ + head;
      const float weight = std::exp2(maxima_[at] - most);
      total += weight * sums_[at];
      for (int i = 0; i < dim_; ++i) sum[i] += weight * values_[at * dim_ + i];
    }
    for (int i = 0; i < dim_; ++i) sum[i] /= total;
    Math().narrow(sum, dim_, op_.out + (row * heads_ + head) * dim_);
    if (op_.keeps_sums) op_.log2_sums[row * heads_ + head] = most + std::log2(total);
  }

 private:
  const AttendOp& op_;
  const int heads_ = op_.shape.query_heads;
  const int dim_ = op_.shape.head_dim;
  const float scale_ = std::numbers::log2e_v<float> / std::sqrt(static_cast<float>(dim_));
  float* maxima_;
  float* sums_;
  float* values_;
};

}  // namespace

void AttendLoneRows(const AttendOp& op) {
  std::vector<KeySpan> spans;
  std::vector<int> first_spans{0};
  for (int row = 0; row < op.rows; ++row) {
    for (int key = FirstVisible(op.visible[row], op.window); key < op.visible[row];
         key += kSpanKeys) {
      spans.push_back({row, op.slots + op.tiles[row].first_slot + key,
                       std::min(kSpanKeys, op.visible[row] - key)});
    }
    first_spans.push_back(spans.size());
  }
  thread_local std::vector<float> memory;
  const SpanResults results(op, spans.size(), memory);
  const int heads = op.shape.query_heads;
#pragma omp parallel if (spans.size() > 1)
  {
    std::vector<float> scratch(op.shape.query_width());
#pragma omp for
    for (size_t i = 0; i < spans.size(); ++i) results.Compute(i, spans[i], scratch.data());
#pragma omp for nowait
    for (int item = 0; item < op.rows * heads; ++item) {
      const int row = item / heads;
      results.Join(row, item % heads, first_spans[row], first_spans[row + 1], scratch.data());
    }
  }
}

}  // namespace memshift::cpu
