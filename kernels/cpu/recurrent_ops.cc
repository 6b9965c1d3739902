#include <algorithm>
#include <span>
#include <utility>
#include <vector>

#include "kernels/cpu/row_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/recurrent_ops.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/cpu/lanes.h"

HWY_BEFORE_NAMESPACE();
namespace memshift::cpu::HWY_NAMESPACE {

template <typename D>
HWY_INLINE hn::Vec<D> Sigmoid(D d, hn::Vec<D> x) {
  const auto one = hn::Set(d, 1.0F);
  const auto power = hn::Min(hn::Mul(x, hn::Set(d, -1.44269504F)), hn::Set(d, 126.0F));
  return hn::Div(one, hn::Add(one, Exp2(d, power)));
}

float SquaredLength(const float* values, int count) {
  float sum = 0;
#pragma omp simd reduction(+ : sum)
  for (int i = 0; i < count; ++i) sum += values[i] * values[i];
  return sum;
}

// One key head of one sequence. Its state is copied out of the pool, and stays in the core's cache.
class HeadRun {
 public:
  HeadRun(const RecurOp& op, const RecurrentSpan& span, int head)
      : op_(op), span_(span), head_(head) {}

  void Run() {
    if (span_.from != RecurrentSpan::kZeros) Move(span_.from, /*writes=*/false);
    int row = span_.first_row;
    for (const auto& write : std::span(span_.writes, span_.write_count)) {
      Advance(std::exchange(row, write.end_row), write.end_row);
      Move(write.to, /*writes=*/true);
    }
    Advance(row, span_.end_row);
  }

 private:
  static constexpr int kBlockRows = 32;

  void Move(int first_slot, bool writes) {
    const StateRows& rows = op_.states;
    for (int at = 0, count = 0; at < state_.size(); at += count) {
      count = std::min<int>(rows.piece - rows.Offset(head_, at) % rows.piece, state_.size() - at);
      float* const pooled = rows.At(first_slot, head_, at);
      writes ? std::copy_n(&state_[at], count, pooled) : std::copy_n(pooled, count, &state_[at]);
    }
  }

  void Advance(int first, int end) {
    for (; first < end; first += kBlockRows) {
      const int rows = std::min(kBlockRows, end - first);
      block_.resize(rows * channels_);
      for (int i = 0; i < rows; ++i) Convolve(first + i, &block_[i * channels_]);
      for (int member = 0; member < shape_.group(); ++member) {
        const int lanes = hn::Lanes(Wide());
        int column = 0;
        for (; column + 4 * lanes <= shape_.value_dim; column += 4 * lanes)
          Recur<4>(Wide(), first, rows, member, column);
        for (; column + lanes <= shape_.value_dim; column += lanes)
          Recur<1>(Wide(), first, rows, member, column);
        for (; column < shape_.value_dim; ++column) Recur<1>(Single(), first, rows, member, column);
      }
    }
  }

  void Convolve(int row, float* out) {
    const Bf16* const in = op_.mixed.Row(row) + head_ * channels_;
    const float* const taps = op_.taps + head_ * channels_;
    ForEach(channels_, [&](auto d, int i) HWY_ATTR {
      auto newer = LoadBf16(d, in + i);
      auto sum = hn::Zero(d);
      for (int tap = shape_.taps - 1; tap >= 0; --tap) {
        sum = hn::MulAdd(newer, hn::LoadU(d, taps + tap * op_.mixed.columns + i), sum);
        if (tap == 0) break;
        float* const earlier = &state_[(tap - 1) * channels_ + i];
        hn::StoreU(std::exchange(newer, hn::LoadU(d, earlier)), d, earlier);
      }
      hn::StoreU(hn::Mul(sum, Sigmoid(d, sum)), d, out + i);
    });
    const int dim = shape_.key_dim;
    for (float* const side : {out, out + dim}) {
      const float square = SquaredLength(side, dim) + RecurOp::kLengthEpsilon;
      const float scale = 1 / std::sqrt(side == out ? square * dim : square);
      for (int i = 0; i < dim; ++i) side[i] *= scale;
    }
  }

  // The columns of a matrix do not affect each other, so a strip takes the whole block.
  template <int kVectors, typename D>
  void Recur(D d, int first, int rows, int member, int column) {
    const int lanes = hn::Lanes(d);
    const int head = head_ * shape_.group() + member;
    const int key_dim = shape_.key_dim;
    const int width = shape_.value_dim;
    float* const matrix = &state_[shape_.MatrixAt(member) + column];
    for (int row = 0; row < rows; ++row) {
      const float* const query = &block_[row * channels_];
      const float* const key = query + key_dim;
      const float* const value = key + key_dim + member * width + column;
      const auto kept = hn::Set(d, op_.Kept(first + row, head));
      const auto written = hn::Set(d, op_.Written(first + row, head));
      hn::Vec<D> change[kVectors];
      hn::Vec<D> out[kVectors];
      for (int j = 0; j < kVectors; ++j) change[j] = out[j] = hn::Zero(d);
      for (int i = 0; i < key_dim; ++i) {
        for (int j = 0; j < kVectors; ++j) {
          change[j] = hn::MulAdd(hn::LoadU(d, matrix + i * width + j * lanes), hn::Set(d, key[i]),
                                 change[j]);
        }
      }
      for (int j = 0; j < kVectors; ++j)
        change[j] =
            hn::Mul(written, hn::NegMulAdd(kept, change[j], hn::LoadU(d, value + j * lanes)));
      for (int i = 0; i < key_dim; ++i) {
        const auto key_part = hn::Set(d, key[i]);
        const auto query_part = hn::Set(d, query[i]);
        for (int j = 0; j < kVectors; ++j) {
          float* const at = matrix + i * width + j * lanes;
          const auto next = hn::MulAdd(key_part, change[j], hn::Mul(kept, hn::LoadU(d, at)));
          hn::StoreU(next, d, at);
          out[j] = hn::MulAdd(next, query_part, out[j]);
        }
      }
      for (int j = 0; j < kVectors; ++j)
        StoreBf16(d, out[j], op_.out.Row(first + row) + head * width + column + j * lanes);
    }
  }

  const RecurOp& op_;
  const RecurrentSpan& span_;
  const int head_;
  const RecurrentShape shape_ = op_.shape;
  const int channels_ = shape_.channels();
  std::vector<float> state_ = std::vector<float>(shape_.state_floats());
  std::vector<float> block_;  // [rows, channels], convolved
};

void RecurHead(const RecurOp& op, int span, int head) { HeadRun(op, op.spans[span], head).Run(); }

void GateHead(const GateOp& op, int row) {
  const int count = op.heads.columns;
  Bf16* const head = op.heads.Row(row);
  const Bf16* const gates = op.gates + int64_t{row} * count;
  float squares = 0;
#pragma omp simd reduction(+ : squares)
  for (int i = 0; i < count; ++i) squares += ToFloat(head[i]) * ToFloat(head[i]);
  const float scale = 1 / std::sqrt(squares / count + op.epsilon);
  ForEach(count, [&](auto d, int i) HWY_ATTR {
    const auto gate = LoadBf16(d, gates + i);
    auto value = hn::Mul(LoadBf16(d, head + i), Sigmoid(d, gate));
    if (op.weight != nullptr)
      value = hn::Mul(hn::Mul(value, gate), hn::Mul(LoadBf16(d, op.weight + i), hn::Set(d, scale)));
    StoreBf16(d, value, head + i);
  });
}

}  // namespace memshift::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace memshift::cpu {

HWY_EXPORT(RecurHead);
HWY_EXPORT(GateHead);

void Compute(const RecurOp& op) {
  const int heads = op.shape.key_heads;
#pragma omp parallel for schedule(dynamic)
  for (int i = 0; i < op.span_count * heads; ++i)
    HWY_DYNAMIC_DISPATCH(RecurHead)(op, i / heads, i % heads);
}

void Compute(const GateOp& op) {
#pragma omp parallel for if (op.heads.rows > 256)
  for (int row = 0; row < op.heads.rows; ++row) HWY_DYNAMIC_DISPATCH(GateHead)(op, row);
}

}  // namespace memshift::cpu
#endif
