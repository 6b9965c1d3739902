#include <algorithm>
#include <vector>

#include "base/status.h"
#include "kernels/cpu/multiplier.h"
#include "kernels/cpu/panel_math.h"

namespace memshift::cpu {
namespace {

// Longer inputs are multiplied in slices, which keeps them in cache.
constexpr int kSliceRows = 256;
// Keeps rows whose length is a power of two out of each other's cache sets.
constexpr int kRowPadding = 16;

struct PanelMatrix : Matrix {
  size_t bytes() const override { return sizeof(Bf16) * bias.size() * inputs; }

  Buffer panels;            // each as PanelProduct::weights
  std::vector<float> bias;  // padded to whole panels
  int outputs = 0;
  int inputs = 0;
  DataType output_type = DataType::kBf16;
};

class FloatMultiplier final : public Multiplier {
 public:
  explicit FloatMultiplier(Device& memory) : memory_(memory) {}

  absl::StatusOr<std::unique_ptr<Matrix>> Pack(const MatrixSource& source) override {
    auto matrix = std::make_unique<PanelMatrix>();
    matrix->outputs = source.outputs;
    matrix->inputs = source.inputs;
    matrix->output_type = source.output_type;
    matrix->bias.resize((source.outputs + width_ - 1) / width_ * width_);
    if (source.bias != nullptr) Math().widen(source.bias, source.outputs, matrix->bias.data());
    ASSIGN_OR_RETURN(matrix->panels, memory_.Allocate(matrix->bytes()));
    const int64_t padded = matrix->bias.size();
#pragma omp parallel for
    for (int64_t output = 0; output < padded; ++output) {
      const int column = output % width_;
      Bf16* to = As<Bf16>(matrix->panels) + (output - column) * source.inputs + column;
      for (int64_t k = 0; k < source.inputs; ++k) {
        to[k * width_] =
            output < source.outputs ? source.weights[output * source.inputs + k] : Bf16{};
      }
    }
    return matrix;
  }

  absl::Status Multiply(const MatMulOp& op) override {
    const auto& matrix = static_cast<const PanelMatrix&>(*op.matrix);
    MEMSHIFT_CHECK(op.in.columns == matrix.inputs && op.out.columns == matrix.outputs &&
                   op.out.type == matrix.output_type);
    const int stride = matrix.inputs + kRowPadding;
    wide_.resize(std::max<size_t>(wide_.size(), std::min(op.in.rows, kSliceRows) * stride));
    const bool narrow = matrix.output_type == DataType::kBf16;
#pragma omp parallel
    for (int64_t first = 0; first < op.in.rows; first += kSliceRows) {
      const int rows = std::min<int>(kSliceRows, op.in.rows - first);
#pragma omp for
      for (int row = 0; row < rows; ++row) {
        Math().widen(op.in.Row(first + row), matrix.inputs, &wide_[row * stride]);
      }
#pragma omp for schedule(guided)
      for (int64_t output = 0; output < matrix.outputs; output += width_) {
        const int64_t at = first * matrix.outputs + output;
        const PanelOut out{.bias = &matrix.bias[output],
                           .narrow = narrow ? static_cast<Bf16*>(op.out.data) + at : nullptr,
                           .wide = narrow ? nullptr : static_cast<float*>(op.out.data) + at,
                           .stride = matrix.outputs,
                           .columns = std::min<int>(width_, matrix.outputs - output)};
        Panels().multiply({.in = wide_.data(),
                           .weights = As<Bf16>(matrix.panels) + output * matrix.inputs,
                           .out = out,
                           .in_stride = stride,
                           .weight_stride = width_,
                           .rows = rows,
                           .depth = matrix.inputs});
      }
    }
    return absl::OkStatus();
  }

 private:
  Device& memory_;
  const int width_ = Panels().width;
  std::vector<float> wide_;
};

}  // namespace

std::unique_ptr<Multiplier> MakeFloatMultiplier(Device& memory) {
  return std::make_unique<FloatMultiplier>(memory);
}

}  // namespace memshift::cpu
