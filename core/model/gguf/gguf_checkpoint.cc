#include "absl/strings/str_replace.h"
#include "core/model/gguf/gguf.h"
#include "core/model/gguf/gguf_file.h"
#include "core/model/weights/ggml_blocks.h"

namespace memshift {
namespace {

class GgufCheckpoint final : public Checkpoint {
 public:
  GgufCheckpoint(GgufFile file, const ModelConfig& config)
      : tensors_(std::move(file.tensors)),
        family_(*config.family),
        head_dim_(config.heads.head_dim),
        recurrent_(config.recurrent) {
    const NormNames& norms = family_.norms;
    for (const auto& [name, own] :
         {std::pair{norms.attention_input, "attn_norm"},
          {norms.attention_output, "post_attention_norm"},
          {norms.feed_forward_input,
           family_.is_gpt_oss || family_.gates_attention ? "post_attention_norm" : "ffn_norm"},
          {norms.feed_forward_output, "post_ffw_norm"}}) {
      if (name != nullptr) names_.emplace_back(name, own);
    }
    // A file that has no gate has it in front of its up.
    if (!tensors_.contains("blk.0.ffn_gate.weight"))
      names_.emplace_back("mlp.gate_up_proj", "ffn_up");
  }

  bool Has(const std::string& name) const override { return tensors_.contains(OwnName(name)); }

  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) const override {
    ASSIGN_OR_RETURN(const Weights weights, ReadMatrix(name, shape));
    return weights.Decoded().values;
  }

  // Only a recurrent layer's small tensors are read so.
  absl::StatusOr<std::vector<float>> ReadFloats(const std::string& name,
                                                const std::vector<int64_t>& shape) const override {
    ASSIGN_OR_RETURN(const GgufFile::Entry* entry, Find(OwnName(name), shape));
    if (entry->kind != GGML_TYPE_F32) return InvalidArgument("{} is not in F32", OwnName(name));
    std::vector<float> stored(entry->bytes / sizeof(float));
    RETURN_IF_ERROR(Annotate(entry->ReadInto(stored.data(), entry->bytes), OwnName(name)));
    const size_t width = stored.size() / shape[0];
    std::vector<float> values;
    for (const int32_t row : UntiledRows(shape[0], shape.size() > 1 ? recurrent_.value_dim : 1))
      std::copy_n(&stored[row * width], width, std::back_inserter(values));
    if (name.ends_with("A_log")) {
      for (float& value : values) value = std::log(-value);
    }
    return values;
  }

  absl::StatusOr<Weights> ReadMatrix(const std::string& name,
                                     const std::vector<int64_t>& shape) const override {
    if (name.find("linear_attn.") != name.npos && shape.size() > 1)
      return ReadRecurrent(name, shape);
    const std::string own = OwnName(name);
    ASSIGN_OR_RETURN(Weights weights, ReadStored(own, shape));
    if (!family_.gguf_turns_neighbours ||
        (own.find("attn_q.") == own.npos && own.find("attn_k.") == own.npos))
      return weights;
    std::vector<int32_t> rows(shape[0]);
    const int half = head_dim_ / 2;
    for (int row = 0; row < rows.size(); ++row)
      rows[row] = row / head_dim_ * head_dim_ + row % half * 2 + row / half % 2;
    if (shape.size() > 1) return weights.Rows(rows);
    return Weights::Plain(Weights::Plain(weights.Decoded().values, 1).Rows(rows).values, shape[0]);
  }

 private:
  std::string OwnName(const std::string& name) const { return absl::StrReplaceAll(name, names_); }

  absl::StatusOr<const GgufFile::Entry*> Find(const std::string& own,
                                              std::vector<int64_t> shape) const {
    const auto found = tensors_.find(own);
    if (found == tensors_.end()) return NotFound("the model has no tensor {}", own);
    // A file may leave out dimensions of one.
    if (shape.size() > found->second.shape.size()) std::erase(shape, 1);
    RETURN_IF_ERROR(Annotate(found->second.CheckShape(shape), own));
    return &found->second;
  }

  absl::StatusOr<Weights> ReadStored(const std::string& own,
                                     const std::vector<int64_t>& shape) const {
    ASSIGN_OR_RETURN(const GgufFile::Entry* entry, Find(own, shape));
    std::vector<std::byte> bytes(entry->bytes);
    RETURN_IF_ERROR(Annotate(entry->ReadInto(bytes.data(), bytes.size()), own));
    return ReadGgmlBlocks(entry->kind, bytes, shape.back());
  }

  // A file has the first value head of every key head, then every second one. This gives its row
  // for each of transformers' `rows`, the last of which are value heads of `dim` rows.
  std::vector<int32_t> UntiledRows(int rows, int dim) const {
    std::vector<int32_t> order = IndexRange{0, rows}.Indices();
    const int first = rows - recurrent_.value_heads * dim;
    const int group = recurrent_.group();
    for (int i = 0; first + i < rows; ++i) {
      const int head = i / dim;
      order[first + i] =
          first + (head % group * recurrent_.key_heads + head / group) * dim + i % dim;
    }
    return order;
  }

  absl::StatusOr<Weights> ReadRecurrent(const std::string& name,
                                        const std::vector<int64_t>& shape) const {
    const std::string own = OwnName(name);
    if (own.find("ssm_out") != own.npos) {
      ASSIGN_OR_RETURN(Weights weights, ReadStored(own, shape));
      return weights.WithInputsFrom(UntiledRows(shape[1], recurrent_.value_dim));
    }
    const bool is_rate = own.find("ssm_") != own.npos;
    const int both_rows =
        is_rate ? 2 * shape[0] : recurrent_.mixed_width() + recurrent_.value_width();
    std::vector<int32_t> rows = UntiledRows(shape[0], is_rate ? 1 : recurrent_.value_dim);
    if (tensors_.contains(own)) {
      ASSIGN_OR_RETURN(const Weights weights, ReadStored(own, shape));
      return weights.Rows(rows);
    }
    // Some files join each pair of projections.
    const std::string joined = own.substr(0, own.find(is_rate ? "ssm_" : "attn_")) +
                               (is_rate ? "ssm_beta_alpha.weight" : "attn_qkv_gate.weight");
    ASSIGN_OR_RETURN(const Weights both, ReadStored(joined, {both_rows, shape[1]}));
    if (name.ends_with("_z.weight") || name.ends_with("_a.weight")) {
      for (int32_t& row : rows) row += both_rows - shape[0];
    }
    return both.Rows(rows);
  }

  const std::map<std::string, GgufFile::Entry> tensors_;
  const Family& family_;
  const int head_dim_;
  const RecurrentShape recurrent_;
  // Parts of transformers' names, and of the file's.
  std::vector<std::pair<std::string, std::string>> names_{
      {"model.embed_tokens", "token_embd"},
      {"model.norm", "output_norm"},
      {"lm_head", "output"},
      {"model.layers", "blk"},
      {"self_attn.q_proj", "attn_q"},
      {"self_attn.k_proj", "attn_k"},
      {"self_attn.v_proj", "attn_v"},
      {"self_attn.qkv_proj", "attn_qkv"},
      {"self_attn.o_proj", "attn_output"},
      {"self_attn.q_norm", "attn_q_norm"},
      {"self_attn.k_norm", "attn_k_norm"},
      {"self_attn.sinks", "attn_sinks.weight"},
      {"linear_attn.in_proj_qkv", "attn_qkv"},
      {"linear_attn.in_proj_z", "attn_gate"},
      {"linear_attn.in_proj_b", "ssm_beta"},
      {"linear_attn.in_proj_a", "ssm_alpha"},
      {"linear_attn.conv1d", "ssm_conv1d"},
      {"linear_attn.A_log", "ssm_a"},
      {"linear_attn.dt_bias", "ssm_dt.bias"},
      {"linear_attn.norm", "ssm_norm"},
      {"linear_attn.out_proj", "ssm_out"},
      {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"},
      {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
      {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
      {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
      {"mlp.gate_proj", "ffn_gate"},
      {"mlp.up_proj", "ffn_up"},
      {"mlp.down_proj", "ffn_down"},
      {"mlp.gate.", "ffn_gate_inp."},
      {"mlp.experts.gate_proj", "ffn_gate_exps"},
      {"mlp.experts.up_proj", "ffn_up_exps"},
      {"mlp.experts.down_proj", "ffn_down_exps"}};
};

}  // namespace

absl::StatusOr<std::unique_ptr<Checkpoint>> OpenGguf(const std::filesystem::path& path,
                                                     const ModelConfig& config) {
  ASSIGN_OR_RETURN(GgufFile file, GgufFile::Open(path));
  return std::make_unique<GgufCheckpoint>(std::move(file), config);
}

}  // namespace memshift
