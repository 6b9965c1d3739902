// A few rows are multiplied straight from the codes, which reads the least memory. For more, each
// panel is decoded once, and multiplied as plain weights are. A matrix that rounds its inputs
// takes whole numbers instead, where the CPU is faster with them.
#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/cpu/coded_math.h"
#include "kernels/cpu/integer_math.h"
#include "kernels/cpu/panel_math.h"
#include "kernels/cpu/row_ops.h"

namespace memshift::cpu {
namespace {

constexpr int kFewRows = 3;
constexpr int kSliceRows = 256;
// Keeps rows whose length is a power of two out of each other's cache sets.
constexpr int kRowPadding = 16;

// Every thread of a team makes one, and all call Multiply alike.
class CodedProduct {
 public:
  static int Depth(const CodedMatrix& matrix) {
    return (matrix.inputs + kCodeUnit - 1) / kCodeUnit * kCodeUnit;
  }
  // Of a widened row, which has its groups' sums behind it.
  static int Stride(const CodedMatrix& matrix) {
    return (Depth(matrix) + Depth(matrix) / kLeastGroup) / kCodeUnit * kCodeUnit + kCodeUnit +
           kRowPadding;
  }

  CodedProduct(const CodedProductOp& op, float* wide, bool bf16)
      : op_(op), wide_(wide), pairs_(bf16 && Panels().multiply_pairs != nullptr) {}

  void Multiply(int expert, int first, int rows) const {
#pragma omp for
    for (int64_t row = 0; row < rows; ++row) {
      const Bf16* in = op_.In(first + row);
      if (integers_.round != nullptr) {
        integers_.round(in, matrix_,
                        rounded_ + row * (matrix_.inputs / RoundedInputs::CountOf(matrix_.coding)));
      } else if (pairs_ && rows > kFewRows) {
        Gather(in, narrow_ + row * stride_ * 2);
      } else {
        Widen(in, rows <= kFewRows, wide_ + row * stride_);
      }
    }
#pragma omp for schedule(guided)
    for (int output = 0; output < matrix_.outputs; output += matrix_.width)
      MultiplyPanel(expert, output, first, rows);
  }

 private:
  void Gather(const Bf16* in, Bf16* out) const {
    if (matrix_.order == nullptr) {
      std::copy_n(in, matrix_.inputs, out);
    } else {
      for (int k = 0; k < matrix_.inputs; ++k) out[k] = in[matrix_.order[k]];
    }
    std::fill(out + matrix_.inputs, out + depth_, Bf16{});
  }

  void Widen(const Bf16* in, bool sums, float* out) const {
    if (matrix_.order == nullptr) {
      Math().widen(in, matrix_.inputs, out);
    } else {
      for (int k = 0; k < matrix_.inputs; ++k) out[k] = ToFloat(in[matrix_.order[k]]);
    }
    std::fill(out + matrix_.inputs, out + depth_, 0.0F);
    for (int k = 0; sums && k < depth_; k += kLeastGroup)
      out[depth_ + k / kLeastGroup] = std::reduce(out + k, out + k + kLeastGroup);
  }

  void MultiplyPanel(int expert, int output, int first, int rows) const {
    const std::byte* panel = matrix_.PanelOf(expert, output);
    const int columns = std::min(matrix_.width, matrix_.outputs - output);
    float bias[2 * kMostLanes] = {};
    if (matrix_.bias != nullptr)
      Math().widen(matrix_.bias + int64_t{expert} * matrix_.outputs + output, columns, bias);
    const auto out = PanelOut::In(op_.out, first, op_.first_output + output, columns, bias);
    if (integers_.multiply != nullptr)
      return integers_.multiply(matrix_, panel, rounded_, rows, out, integers_.tiles);
    if (rows > kFewRows) {
      thread_local std::vector<Bf16> decoded;
      decoded.resize(std::max<size_t>(decoded.size(), (depth_ + 2) * matrix_.width));
      // A vector that straddles two cache lines costs two loads.
      Bf16* weights =
          decoded.data() + -reinterpret_cast<uintptr_t>(decoded.data()) / 2 % matrix_.width;
      (pairs_ ? loops_.decode_pairs : loops_.decode)(matrix_, panel, weights);
      if (pairs_)
        return Panels().multiply_pairs({narrow_, weights, out, stride_ * 2, rows, matrix_.inputs});
      return Panels().multiply({wide_, weights, out, stride_, matrix_.width, rows, matrix_.inputs});
    }
    for (int64_t row = 0; row < rows; ++row) {
      float sums[2 * kMostLanes];
      loops_.multiply_row(matrix_, panel, wide_ + row * stride_, wide_ + row * stride_ + depth_,
                          sums);
      for (int i = 0; i < columns; ++i) sums[i] += bias[i];
      if (out.narrow != nullptr) {
        Math().narrow(sums, columns, out.narrow + row * op_.out.columns);
      } else {
        std::copy_n(sums, columns, out.wide + row * op_.out.columns);
      }
    }
  }

  const CodedProductOp& op_;
  // The team shares the inputs, in one of three forms.
  float* const wide_;
  Bf16* const narrow_ = reinterpret_cast<Bf16*>(wide_);
  RoundedInputs* const rounded_ = reinterpret_cast<RoundedInputs*>(wide_);
  const bool pairs_;
  const CodedMatrix& matrix_ = op_.weights;
  const CodedMath loops_ = CodedLoops(matrix_.coding);
  const IntegerMath integers_ = IntegerLoops(matrix_.coding);
  const int depth_ = Depth(matrix_);
  const int stride_ = Stride(matrix_);
};

}  // namespace

void Compute(const CodedProductOp& op, bool bf16_products) {
  thread_local std::vector<float> memory;
  memory.resize(std::max<size_t>(
      memory.size(), std::min(op.out.rows, kSliceRows) * CodedProduct::Stride(op.weights)));
  float* const wide = memory.data();
  const int32_t whole[] = {0, op.out.rows};
  const int32_t* starts = op.routes.experts > 0 ? op.routes.starts : whole;
#pragma omp parallel
  {
    const CodedProduct product(op, wide, bf16_products);
    for (int expert = 0; expert < std::max(op.routes.experts, 1); ++expert) {
      const int end = starts[expert + 1];
      for (int first = starts[expert]; first < end; first += kSliceRows)
        product.Multiply(expert, first, std::min(kSliceRows, end - first));
    }
  }
}

}  // namespace memshift::cpu
