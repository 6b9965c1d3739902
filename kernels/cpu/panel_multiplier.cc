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

  Buffer panels;            // each as the weights of a PairProduct, or else of a PanelProduct
  std::vector<float> bias;  // padded to whole panels
  bool pairs = false;
  int outputs = 0;
  int inputs = 0;
  DataType output_type = DataType::kBf16;
};

class PanelMultiplier final : public Multiplier {
 public:
  PanelMultiplier(Device& memory, bool pairs) : memory_(memory), pairs_(pairs) {}

  absl::StatusOr<std::unique_ptr<Matrix>> Pack(const MatrixSource& source) override {
    auto matrix = std::make_unique<PanelMatrix>();
    matrix->pairs = pairs_ && Panels().stream_pairs != nullptr && source.inputs % 2 == 0;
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
      const int place = matrix->pairs ? column % 2 * width_ + column / 2 * 2 : column;
      const int odd_place = matrix->pairs ? 1 : width_;
      Bf16* to = As<Bf16>(matrix->panels) + (output - column) * source.inputs + place;
      for (int64_t k = 0; k < source.inputs; ++k) {
        to[k / 2 * 2 * width_ + k % 2 * odd_place] =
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
    if (!matrix.pairs)
      wide_.resize(std::max<size_t>(wide_.size(), std::min(op.in.rows, kSliceRows) * stride));
#pragma omp parallel
    for (int64_t first = 0; first < op.in.rows; first += kSliceRows) {
      const int rows = std::min<int>(kSliceRows, op.in.rows - first);
      if (!matrix.pairs) {
#pragma omp for
        for (int row = 0; row < rows; ++row)
          Math().widen(op.in.Row(first + row), matrix.inputs, &wide_[row * stride]);
      }
#pragma omp for schedule(guided)
      for (int64_t output = 0; output < matrix.outputs; output += width_) {
        const Bf16* weights = As<Bf16>(matrix.panels) + output * matrix.inputs;
        const int columns = std::min<int>(width_, matrix.outputs - output);
        const auto out = PanelOut::In(op.out, first, output, columns, &matrix.bias[output]);
        if (matrix.pairs) {
          Panels().stream_pairs(
              {op.in.Row(first), weights, out, matrix.inputs, rows, matrix.inputs});
        } else {
          Panels().multiply({wide_.data(), weights, out, stride, width_, rows, matrix.inputs});
        }
      }
    }
    return absl::OkStatus();
  }

 private:
  Device& memory_;
  const bool pairs_;
  const int width_ = Panels().width;
  std::vector<float> wide_;
};

}  // namespace

std::unique_ptr<Multiplier> MakePanelMultiplier(Device& memory, bool pairs) {
  return std::make_unique<PanelMultiplier>(memory, pairs);
}

}  // namespace memshift::cpu
