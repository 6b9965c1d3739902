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
        head_dim_(config.heads.head_dim) {
    const NormNames& norms = family_.norms;
    for (const auto& [name, own] :
         {std::pair{norms.attention_input, "attn_norm"},
          {norms.attention_output, "post_attention_norm"},
          {norms.feed_forward_input, family_.is_gpt_oss ? "post_attention_norm" : "ffn_norm"},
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

  absl::StatusOr<Weights> ReadMatrix(const std::string& name,
                                     const std::vector<int64_t>& shape) const override {
    const std::string own = OwnName(name);
    const auto found = tensors_.find(own);
    if (found == tensors_.end()) return NotFound("the model has no tensor {}", own);
    const GgufFile::Entry& entry = found->second;
    RETURN_IF_ERROR(Annotate(entry.CheckShape(shape), own));
    std::vector<std::byte> bytes(entry.bytes);
    RETURN_IF_ERROR(Annotate(entry.ReadInto(bytes.data(), bytes.size()), own));
    Weights weights = ReadGgmlBlocks(entry.kind, bytes, shape.back());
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

  const std::map<std::string, GgufFile::Entry> tensors_;
  const Family& family_;
  const int head_dim_;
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
