#include "core/model/weights/tensor_reader.h"

namespace memshift {
namespace {

constexpr const char* kUsualNames[] = {"gate_proj", "up_proj", "down_proj"};
constexpr const char* kMixtralNames[] = {"w1", "w3", "w2"};

// Each expert's rows of `both` are its gate's and then its up's, or else the two in turns.
void SplitGateAndUp(const Weights& both, int width, bool in_turns, TensorReader::FeedForward& out) {
  std::vector<int32_t> rows[2];
  for (int row = 0; row < both.rows; ++row) rows[(in_turns ? row : row / width) % 2].push_back(row);
  out.gate = both.Rows(rows[0]);
  out.up = both.Rows(rows[1]);
}

}  // namespace

// SHA-256 runs at a tenth of XXH3's speed, so it only joins the tensors' own hashes.
absl::StatusOr<Weights> TensorReader::Matrix(const std::string& name,
                                             const std::vector<int64_t>& shape) {
  ASSIGN_OR_RETURN(Weights weights, checkpoint_.ReadMatrix(name, shape));
  hasher_.Add(name).Add(weights.Hash());
  return weights;
}

absl::StatusOr<std::vector<Bf16>> TensorReader::Vector(const std::string& name,
                                                       const std::vector<int64_t>& shape) {
  ASSIGN_OR_RETURN(const Weights weights, Matrix(name, shape));
  return weights.Decoded().values;
}

absl::StatusOr<Weights> TensorReader::Projection(const std::string& name,
                                                 const std::vector<int64_t>& shape, bool biased) {
  ASSIGN_OR_RETURN(Weights weights, Matrix(name + ".weight", shape));
  if (biased) {
    ASSIGN_OR_RETURN(weights.bias, Vector(name + ".bias", {shape.begin(), shape.end() - 1}));
  }
  return weights;
}

absl::StatusOr<std::vector<Weights>> TensorReader::QueriesKeysAndValues(const std::string& prefix,
                                                                        const AttentionSpec& spec) {
  const HeadShape& heads = config_.heads;
  const bool biased = spec.qkv_bias;
  const std::string joined_name = prefix + "self_attn.qkv_proj";
  Weights joined;
  if (checkpoint_.Has(joined_name + ".weight")) {
    ASSIGN_OR_RETURN(joined, Projection(joined_name, {heads.qkv_width(), config_.width}, biased));
  }
  std::vector<Weights> parts;
  int first = 0;
  for (const char part : {'q', 'k', 'v'}) {
    const int rows = part == 'q' ? heads.query_width() * (spec.is_gated ? 2 : 1) : heads.kv_width();
    ASSIGN_OR_RETURN(parts.emplace_back(),
                     joined.rows > 0 ? joined.Rows(IndexRange{first, rows}.Indices())
                                     : Projection(fmt::format("{}self_attn.{}_proj", prefix, part),
                                                  {rows, config_.width}, biased));
    first += rows;
  }
  if (!spec.is_gated) return parts;
  FeedForward halves;
  SplitGateAndUp(parts[0], heads.head_dim, false, halves);
  parts[0] = std::move(halves.gate);
  parts.push_back(std::move(halves.up));
  return parts;
}

absl::StatusOr<std::vector<float>> TensorReader::Floats(const std::string& name,
                                                        const std::vector<int64_t>& shape) {
  ASSIGN_OR_RETURN(auto values, checkpoint_.ReadFloats(name, shape));
  hasher_.Add(name).AddArray<float>(values);
  return values;
}

absl::StatusOr<TensorReader::Recurrent> TensorReader::ReadRecurrent(const std::string& prefix) {
  const RecurrentShape& shape = config_.recurrent;
  const std::string stem = prefix + "linear_attn.";
  const int width = config_.width;
  Recurrent out;
  ASSIGN_OR_RETURN(const Weights mixed,
                   Projection(stem + "in_proj_qkv", {shape.mixed_width(), width}));
  ASSIGN_OR_RETURN(out.gates, Projection(stem + "in_proj_z", {shape.value_width(), width}));
  ASSIGN_OR_RETURN(out.rates[0], Projection(stem + "in_proj_b", {shape.value_heads, width}));
  ASSIGN_OR_RETURN(out.rates[1], Projection(stem + "in_proj_a", {shape.value_heads, width}));
  ASSIGN_OR_RETURN(out.output, Projection(stem + "out_proj", {width, shape.value_width()}));
  ASSIGN_OR_RETURN(const auto taps,
                   Floats(stem + "conv1d.weight", {shape.mixed_width(), 1, shape.taps}));
  ASSIGN_OR_RETURN(out.decays, Floats(stem + "A_log", {shape.value_heads}));
  ASSIGN_OR_RETURN(out.biases, Floats(stem + "dt_bias", {shape.value_heads}));
  ASSIGN_OR_RETURN(out.norm, Vector(stem + "norm.weight", {shape.value_dim}));
  for (float& decay : out.decays) decay = -std::exp(decay);

  // The checkpoint has all queries, then all keys, then all values.
  std::vector<int32_t> rows;
  for (int head = 0; head < shape.key_heads; ++head) {
    for (int part = 0; part < 3; ++part) {
      const int size = part < 2 ? shape.key_dim : shape.group() * shape.value_dim;
      for (int i = 0; i < size; ++i)
        rows.push_back(part * shape.key_heads * shape.key_dim + head * size + i);
    }
  }
  out.mixed = mixed.Rows(rows);
  for (const int32_t row : rows)
    std::copy_n(&taps[row * shape.taps], shape.taps, std::back_inserter(out.taps));
  return out;
}

absl::StatusOr<TensorReader::FeedForward> TensorReader::ReadSharedExpert(const std::string& prefix,
                                                                         int width) {
  FeedForward out;
  RETURN_IF_ERROR(ReadApart(prefix + "mlp.shared_expert.", kUsualNames, {width}, {}, out));
  ASSIGN_OR_RETURN(out.router, Projection(prefix + "mlp.shared_expert_gate", {1, config_.width}));
  return out;
}

absl::StatusOr<TensorReader::FeedForward> TensorReader::ReadFeedForward(
    const std::string& prefix, const FeedForwardSpec& spec) {
  const std::string usual = prefix + "mlp.";
  const std::string sparse = prefix + "block_sparse_moe.";
  FeedForward out;
  if (spec.experts == 0) {
    RETURN_IF_ERROR(
        checkpoint_.Has(usual + "gate_up_proj.weight")
            ? ReadJoined(usual + "gate_up_proj.weight", usual + "down_proj.weight", spec, out)
            : ReadApart(usual, kUsualNames, spec, {}, out));
    return out;
  }
  std::string router = usual + "gate";
  for (const std::string& name : {usual + "router", sparse + "gate", sparse + "router.layer"}) {
    if (checkpoint_.Has(name + ".weight")) router = name;
  }
  ASSIGN_OR_RETURN(out.router, Projection(router, {spec.experts, config_.width}, spec.bias));
  const std::string experts = usual + "experts.";
  if (checkpoint_.Has(experts + "gate_proj.weight")) {
    RETURN_IF_ERROR(ReadApart(experts, kUsualNames, spec, {spec.experts}, out));
  } else if (checkpoint_.Has(sparse + "input_linear.weight")) {
    RETURN_IF_ERROR(
        ReadJoined(sparse + "input_linear.weight", sparse + "output_linear.weight", spec, out));
  } else if (checkpoint_.Has(experts + "gate_up_proj")) {
    RETURN_IF_ERROR(config_.family->is_gpt_oss
                        ? ReadGptOss(experts, spec, out)
                        : ReadJoined(experts + "gate_up_proj", experts + "down_proj", spec, out));
  } else {
    const bool is_mixtral = router == sparse + "gate";
    for (int expert = 0; expert < spec.experts; ++expert) {
      RETURN_IF_ERROR(ReadApart(fmt::format("{}experts.{}.", is_mixtral ? sparse : usual, expert),
                                is_mixtral ? kMixtralNames : kUsualNames, spec, {}, out));
    }
  }
  return out;
}

// Adds the experts of three tensors, whose first dimensions are `stack`.
absl::Status TensorReader::ReadApart(const std::string& stem, const char* const (&names)[3],
                                     const FeedForwardSpec& spec, const std::vector<int64_t>& stack,
                                     FeedForward& out) {
  Weights* const parts[] = {&out.gate, &out.up, &out.down};
  for (int i = 0; i < 3; ++i) {
    std::vector<int64_t> shape = stack;
    shape.push_back(i < 2 ? spec.width : config_.width);
    shape.push_back(i < 2 ? config_.width : spec.width);
    ASSIGN_OR_RETURN(Weights part, Projection(stem + names[i], shape, spec.bias));
    RETURN_IF_ERROR(parts[i]->Append(std::move(part)));
  }
  return absl::OkStatus();
}

absl::Status TensorReader::ReadJoined(const std::string& gate_up, const std::string& down,
                                      const FeedForwardSpec& spec, FeedForward& out) {
  if (spec.bias) return Unimplemented("{} with a bias is not supported", gate_up);
  const auto shape = [&](int64_t rows, int64_t columns) {
    return spec.experts > 0 ? std::vector<int64_t>{spec.experts, rows, columns}
                            : std::vector{rows, columns};
  };
  ASSIGN_OR_RETURN(const Weights both, Matrix(gate_up, shape(2 * spec.width, config_.width)));
  SplitGateAndUp(both, spec.width, false, out);
  ASSIGN_OR_RETURN(out.down, Matrix(down, shape(config_.width, spec.width)));
  return absl::OkStatus();
}

absl::Status TensorReader::ReadGptOss(const std::string& stem, const FeedForwardSpec& spec,
                                      FeedForward& out) {
  ASSIGN_OR_RETURN(const Weights both,
                   Transposed(stem + "gate_up_proj", spec.experts, 2 * spec.width, config_.width));
  SplitGateAndUp(both, spec.width, true, out);
  ASSIGN_OR_RETURN(out.down,
                   Transposed(stem + "down_proj", spec.experts, config_.width, spec.width));
  return absl::OkStatus();
}

// gpt-oss stores each expert as [inputs, outputs], except in MXFP4.
absl::StatusOr<Weights> TensorReader::Transposed(const std::string& name, int64_t experts,
                                                 int64_t rows, int64_t columns) {
  const bool is_turned = !checkpoint_.Has(name + "_blocks");
  ASSIGN_OR_RETURN(Weights weights,
                   Matrix(name, {experts, is_turned ? columns : rows, is_turned ? rows : columns}));
  if (is_turned) {
    const std::vector<Bf16> stored = weights.Decoded().values;
    weights = Weights::Zeros({}, experts * rows, columns);
    for (int64_t row = 0; row < weights.rows; ++row) {
      for (int64_t k = 0; k < columns; ++k)
        weights.values[row * columns + k] = stored[(row / rows * columns + k) * rows + row % rows];
    }
  }
  ASSIGN_OR_RETURN(weights.bias, Vector(name + "_bias", {experts, rows}));
  return weights;
}

}  // namespace memshift
