#include "core/session/head.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "absl/strings/escaping.h"
#include "core/model/weights/safetensors.h"
#include "kernels/cpu/sgemm.h"
#include "kernels/cpu/vector_math.h"

namespace memshift {
namespace {

constexpr int kAttentionWidth = 128;
constexpr int kAttentionHeadWidth = 32;
constexpr int kHiddenWidth = 256;
constexpr float kMostAlpha = 5;
constexpr int kBlockCandidates = 256;  // whose activations are held at once

// All three are [rows, kAttentionWidth], and so is the result.
std::vector<float> AttendToLatest(std::vector<float> queries, std::vector<float>& keys,
                                  const std::vector<float>& values) {
  const int rows = queries.size() / kAttentionWidth;
  const int count = keys.size() / kAttentionWidth;
  std::vector<float> weights(rows * count);
  std::vector<float> columns(kAttentionHeadWidth * count);
  std::vector<float> out(queries.size());
  for (int first = 0; first < kAttentionWidth; first += kAttentionHeadWidth) {
    cpu::MultiplyTransposed(rows, count, kAttentionHeadWidth,
                            std::numbers::log2e / std::sqrt(kAttentionHeadWidth),
                            {&queries[first], kAttentionWidth}, {&keys[first], kAttentionWidth}, 0,
                            {weights.data(), count});
    for (int row = 0; row < rows; ++row) cpu::Math().softmax_row(&weights[row * count], count);
    for (int i = 0; i < columns.size(); ++i) {
      columns[i] = values[i % count * kAttentionWidth + first + i / count];
    }
    cpu::MultiplyTransposed(rows, kAttentionHeadWidth, count, 1, {weights.data(), count},
                            {columns.data(), count}, 0, {&out[first], kAttentionWidth});
  }
  return out;
}

}  // namespace

absl::StatusOr<std::unique_ptr<RetentionHead>> RetentionHead::Load(
    const std::filesystem::path& path, const Model& model) {
  Safetensors file;
  RETURN_IF_ERROR(Annotate(file.AddFile(path), path));
  if (file.Metadata("format") != "memshift retention head 1") {
    return InvalidArgument("{}: not a retention head of format 1", path.string());
  }
  if (file.Metadata("model_fingerprint") != absl::BytesToHexString(model.fingerprint())) {
    return InvalidArgument("{}: the head was trained for another model", path.string());
  }
  auto head = std::make_unique<RetentionHead>();
  const auto read = [&](const std::string& name, int outputs, int inputs, Linear& linear) {
    ASSIGN_OR_RETURN(linear.weight, file.ReadFloats(name + ".weight", {outputs, inputs}));
    ASSIGN_OR_RETURN(linear.bias, file.ReadFloats(name + ".bias", {outputs}));
    return absl::OkStatus();
  };
  const int dim = model.config().heads.head_dim;
  RETURN_IF_ERROR(read("query", kAttentionWidth, 3 * dim + 1, head->query_));
  RETURN_IF_ERROR(read("key", kAttentionWidth, dim, head->key_));
  RETURN_IF_ERROR(read("value", kAttentionWidth, dim, head->value_));
  RETURN_IF_ERROR(read("hidden", kHiddenWidth, 3 * dim + 1 + kAttentionWidth, head->hidden_));
  RETURN_IF_ERROR(read("output", 1, kHiddenWidth, head->output_));
  ASSIGN_OR_RETURN(const std::vector<float> alpha, file.ReadFloats("alpha", {1}));
  head->alpha_ = std::clamp(alpha[0], -kMostAlpha, kMostAlpha);
  return head;
}

std::vector<float> RetentionHead::Linear::Apply(const std::vector<float>& in) const {
  const int outputs = bias.size();
  const int inputs = weight.size() / outputs;
  const int rows = in.size() / inputs;
  std::vector<float> out(static_cast<size_t>(rows) * outputs);
  for (size_t i = 0; i < out.size(); ++i) out[i] = bias[i % outputs];
  cpu::MultiplyTransposed(rows, outputs, inputs, 1, {const_cast<float*>(in.data()), inputs},
                          {const_cast<float*>(weight.data()), inputs}, 1, {out.data(), outputs});
  return out;
}

std::vector<float> RetentionHead::Score(const HeadInputs& inputs) const {
  const size_t dim = inputs.intent.size();
  const size_t width = 3 * dim + 1;
  std::vector<float> keys = key_.Apply(inputs.latest_keys);
  const std::vector<float> values = value_.Apply(inputs.latest_keys);
  std::vector<float> scores = inputs.rule;
  for (size_t first = 0; first < scores.size(); first += kBlockCandidates) {
    const size_t rows = std::min<size_t>(kBlockCandidates, scores.size() - first);
    std::vector<float> phi;
    for (size_t j = first; j < first + rows; ++j) {
      const float* key = &inputs.keys[j * dim];
      phi.insert(phi.end(), key, key + dim);
      phi.insert(phi.end(), inputs.intent.begin(), inputs.intent.end());
      for (size_t i = 0; i < dim; ++i) phi.push_back(key[i] * inputs.intent[i]);
      phi.push_back(inputs.rule[j]);
    }
    const std::vector<float> attended = AttendToLatest(query_.Apply(phi), keys, values);
    std::vector<float> joined;
    for (size_t row = 0; row < rows; ++row) {
      std::copy_n(&phi[row * width], width, std::back_inserter(joined));
      std::copy_n(&attended[row * kAttentionWidth], kAttentionWidth, std::back_inserter(joined));
    }
    std::vector<float> hidden = hidden_.Apply(joined);
    for (float& x : hidden) x *= (1 + std::erf(x / std::numbers::sqrt2_v<float>)) / 2;
    const std::vector<float> corrections = output_.Apply(hidden);
    for (size_t row = 0; row < rows; ++row) scores[first + row] += alpha_ * corrections[row];
  }
  return scores;
}

}  // namespace memshift
