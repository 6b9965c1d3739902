#include "core/model/weights/linear.h"

#include <ggml.h>

#include <algorithm>
#include <cmath>

#include "base/status.h"

namespace memshift {
namespace {

template <typename T>
std::span<const T> RowOf(const std::vector<T>& array, const Weights& weights, size_t row) {
  const size_t width = array.size() / weights.rows;
  return std::span(array).subspan(row * width, width);
}

// Writes one output into its lane of a panel of zeros.
void PackRow(const Weights& weights, size_t row, const CodedMatrix& view, std::byte* panel,
             int lane) {
  const auto put = [&]<typename T>(int start, size_t index, T value) {
    reinterpret_cast<T*>(panel + start)[index * view.width + lane] = value;
  };
  uint64_t pending = 0;
  int pending_bits = 0;
  size_t words = 0;
  const auto add_code = [&](uint64_t code) {
    pending |= code << pending_bits;
    pending_bits += view.coding.bits;
    if (pending_bits < 32) return;
    put(view.layout.codes, words++, static_cast<uint32_t>(pending));
    pending >>= 32;
    pending_bits -= 32;
  };
  for (const Bf16 value : RowOf(weights.values, weights, row)) add_code(value.bits);
  for (const uint8_t code : RowOf(weights.codes, weights, row)) add_code(code);
  while (pending_bits > 0) add_code(0);
  if (view.coding.plain()) return;

  // The gain moves the row's largest scale near the top of a half's range.
  const std::span<const float> halves[] = {RowOf(weights.scales, weights, row),
                                           RowOf(weights.minima, weights, row)};
  const std::span<const int8_t> smalls[] = {RowOf(weights.factors, weights, row),
                                            RowOf(weights.shares, weights, row)};
  float largest = 0x1p-100F;
  for (const auto& array : halves) {
    for (const float value : array) largest = std::max(largest, std::abs(value));
  }
  const float gain = std::ldexp(1.0F, std::ilogb(largest) - 14);
  put(0, 0, gain);
  for (int side = 0; side < 2; ++side) {
    for (size_t i = 0; i < halves[side].size(); ++i)
      put(side == 0 ? view.layout.scales : view.layout.minima, i,
          ggml_fp32_to_fp16(halves[side][i] / gain));
    for (size_t i = 0; i < smalls[side].size(); ++i)
      put(side == 0 ? view.layout.factors : view.layout.shares, i, smalls[side][i]);
  }
}

}  // namespace

absl::StatusOr<CodedWeights> CodedWeights::Upload(Device& device, const Weights& weights, int width,
                                                  int experts) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  if (!std::ranges::all_of(weights.scales, is_finite) ||
      !std::ranges::all_of(weights.minima, is_finite)) {
    return DataLoss("a scale of the quantized weights is not a finite number");
  }
  CodedWeights made{{.coding = weights.coding,
                     .layout = PanelLayout::Of(weights.coding, weights.columns, width),
                     .outputs = weights.rows / experts,
                     .inputs = weights.columns,
                     .width = width}};
  CodedMatrix& view = made.view;
  const int64_t panels = int64_t{experts} * view.panels();
  std::vector<std::byte> packed(panels * view.layout.bytes);
#pragma omp parallel for
  for (int64_t panel = 0; panel < panels; ++panel) {
    const int first = panel % view.panels() * width;
    for (int output = first; output < std::min(first + width, view.outputs); ++output) {
      PackRow(weights, panel / view.panels() * view.outputs + output, view,
              &packed[panel * view.layout.bytes], view.LaneOf(output));
    }
  }
  const auto upload = [&]<typename T>(const std::vector<T>& array, const T*& field) {
    if (array.empty()) return absl::OkStatus();
    const size_t bytes = array.size() * sizeof(T);
    ASSIGN_OR_RETURN(made.buffers.emplace_back(), device.Allocate(bytes));
    field = As<T>(made.buffers.back());
    made.bytes += bytes;
    return device.Copy(made.buffers.back().get(), array.data(), bytes);
  };
  RETURN_IF_ERROR(upload(packed, view.data));
  RETURN_IF_ERROR(upload(weights.bias, view.bias));
  RETURN_IF_ERROR(upload(weights.order, view.order));
  return made;
}

void Linear::Queue(Device& device, MatrixView<const Bf16> in, NumberView out, const Routes& routes,
                   bool gathers) const {
  if (plain != nullptr) return device.Run(MatMulOp{plain.get(), in, out});
  int first_output = 0;
  for (const CodedWeights& part : parts) {
    device.Run(CodedProductOp{part.view, in, out, first_output, routes, gathers});
    first_output += part.view.outputs;
  }
}

}  // namespace memshift
