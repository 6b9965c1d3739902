#include "core/model/model.h"

#include <xxhash.h>

#include <functional>

#include "base/sha256.h"
#include "core/model/adapter.h"

namespace memshift {
namespace {

struct Range {
  int first;
  int count;
};

// Which rows or columns of a tensor a rank takes.
using Share = std::function<Range(int rank)>;

// One of the projections that are stacked into a matrix.
struct Projection {
  std::string name;
  int outputs;
  Share share;
};

// Ends fall on multiples of 8, which keeps every rank's rows aligned for vector loads.
Range EvenShare(int size, int rank, int ranks) {
  const auto end = [&](int64_t r) -> int { return r == ranks ? size : size * r / ranks / 8 * 8; };
  return {end(rank), end(rank + 1) - end(rank)};
}

void AppendRows(const std::vector<Bf16>& from, Range rows, size_t width, std::vector<Bf16>& to) {
  to.insert(to.end(), from.begin() + rows.first * width,
            from.begin() + (rows.first + rows.count) * width);
}

}  // namespace

// Reads each tensor once, hashes it, and deals it out to the ranks.
class Model::Loader {
 public:
  Loader(Model& model, const Checkpoint& checkpoint, const EncodingAdapter* adapter)
      : model_(model), checkpoint_(checkpoint), adapter_(adapter) {}

  absl::Status Load(std::string_view tokenizer) {
    RETURN_IF_ERROR(PlanShards());
    const Rope& rope = config_.rope;
    hasher_.Add(tokenizer).Add(
        fmt::format("{} {} {} {} {} {} {} {} {} {} {}", config_.heads.query_heads,
                    config_.heads.kv_heads, config_.norm_epsilon, static_cast<int>(rope.kind),
                    rope.theta, rope.factor, rope.original_context, rope.slow_turns,
                    rope.fast_turns, rope.whole_dimensions, rope.amplitude));
    RETURN_IF_ERROR(LoadEnds());
    for (int layer = 0; layer < config_.depth(); ++layer) RETURN_IF_ERROR(LoadLayer(layer));
    model_.fingerprint_ = hasher_.Finish();
    if (adapter_ == nullptr) return absl::OkStatus();
    model_.adapter_digest_ = adapter_->digest();
    return adapter_->CheckModel(model_.fingerprint_);
  }

 private:
  absl::Status PlanShards() {
    const HeadShape& heads = config_.heads;
    int narrowest = config_.vocabulary;
    for (const auto& [attention, feed_forward] : config_.layers) {
      RETURN_IF_ERROR(model_.backend_.traits().Check(heads, {config_.width, feed_forward.width}));
      narrowest = std::min(narrowest, feed_forward.width);
    }
    RETURN_IF_ERROR(config_.kv().CheckSplit(ranks_));
    if (heads.query_heads % ranks_ != 0 || narrowest < 8 * ranks_) {
      return InvalidArgument("a model with {} query heads cannot be split evenly over {} ranks",
                             heads.query_heads, ranks_);
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      const Range logits = EvenShare(config_.vocabulary, rank, ranks_);
      model_.shards_.push_back({.heads = {heads.query_heads / ranks_,
                                          config_.kv().HeadsOf(rank, ranks_).count, heads.head_dim},
                                .first_logit = logits.first,
                                .logits = logits.count});
    }
    return absl::OkStatus();
  }

  absl::Status LoadEnds() {
    const std::vector<int64_t> shape{config_.vocabulary, config_.width};
    constexpr char kTable[] = "model.embed_tokens.weight";
    constexpr char kHead[] = "lm_head.weight";
    // As in transformers, tying fills in the tensor that is missing, and replaces none.
    const bool only_head =
        config_.tied_embeddings && checkpoint_.Has(kHead) && !checkpoint_.Has(kTable);
    ASSIGN_OR_RETURN(auto table, Read(only_head ? kHead : kTable, shape));
    ASSIGN_OR_RETURN(const auto norm, Read("model.norm.weight", {config_.width}));
    const auto rope = RopeTable(config_.rope, config_.heads.head_dim, config_.context);
    for (int rank = 0; rank < ranks_; ++rank) {
      Shard& shard = model_.shards_[rank];
      ASSIGN_OR_RETURN(shard.embeddings, Upload(rank, table, config_.width));
      ASSIGN_OR_RETURN(shard.final_norm, Upload(rank, norm, config_.width));
      ASSIGN_OR_RETURN(shard.rope, Upload(rank, rope, config_.heads.head_dim));
    }
    bool has_own_head = !config_.tied_embeddings;
    if (!has_own_head && checkpoint_.Has(kHead)) {
      // A mere copy stays out of the fingerprint, which retention heads are bound to.
      ASSIGN_OR_RETURN(const auto head, checkpoint_.Read(kHead, shape));
      has_own_head = !std::ranges::equal(head, table, {}, &Bf16::bits, &Bf16::bits);
    }
    if (has_own_head) {
      ASSIGN_OR_RETURN(table, Read(kHead, shape));
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      Shard& shard = model_.shards_[rank];
      const Bf16* rows = table.data() + int64_t{shard.first_logit} * config_.width;
      ASSIGN_OR_RETURN(shard.head,
                       Pack(rank, {rows, nullptr, shard.logits, config_.width, DataType::kFloat}));
    }
    return absl::OkStatus();
  }

  absl::Status LoadLayer(int layer) {
    prefix_ = fmt::format("model.layers.{}.", layer);
    const AttentionSpec& attention = config_.layers[layer].attention;
    const FeedForwardSpec& feed_forward = config_.layers[layer].feed_forward;
    const int inner = feed_forward.width;
    for (int rank = 0; rank < ranks_; ++rank) {
      model_.shards_[rank].layers.push_back({EvenShare(inner, rank, ranks_).count});
    }
    const HeadShape& heads = config_.heads;
    const Share queries = [&](int rank) {
      return Range{rank * heads.query_width() / ranks_, heads.query_width() / ranks_};
    };
    const Share keys = [&](int rank) {
      const HeadRange range = config_.kv().HeadsOf(rank, ranks_);
      return Range{range.first * heads.head_dim, range.count * heads.head_dim};
    };
    const Share columns = [&](int rank) { return EvenShare(inner, rank, ranks_); };

    RETURN_IF_ERROR(LoadNorm(&LayerWeights::attention_norm, "input_layernorm", config_.width));
    RETURN_IF_ERROR(
        LoadNorm(&LayerWeights::feed_forward_norm, "post_attention_layernorm", config_.width));
    if (attention.head_norm) {
      RETURN_IF_ERROR(LoadNorm(&LayerWeights::query_norm, "self_attn.q_norm", heads.head_dim));
      RETURN_IF_ERROR(LoadNorm(&LayerWeights::key_norm, "self_attn.k_norm", heads.head_dim));
    }
    const std::vector<Projection> qkv{{"self_attn.q_proj", heads.query_width(), queries},
                                      {"self_attn.k_proj", heads.kv_width(), keys},
                                      {"self_attn.v_proj", heads.kv_width(), keys}};
    RETURN_IF_ERROR(LoadSplitByOutputs(&LayerWeights::qkv, attention.qkv_bias, qkv));
    if (adapter_ != nullptr) {
      RETURN_IF_ERROR(LoadSplitByOutputs(&LayerWeights::adapted_qkv, attention.qkv_bias, qkv));
    }
    RETURN_IF_ERROR(LoadSplitByInputs(&LayerWeights::output, attention.output_bias,
                                      "self_attn.o_proj", heads.query_width(), queries));
    RETURN_IF_ERROR(
        LoadSplitByOutputs(&LayerWeights::gate_up, feed_forward.bias,
                           {{"mlp.gate_proj", inner, columns}, {"mlp.up_proj", inner, columns}}));
    return LoadSplitByInputs(&LayerWeights::down, feed_forward.bias, "mlp.down_proj", inner,
                             columns);
  }

  absl::Status LoadNorm(Tensor<Bf16> LayerWeights::* field, const std::string& name, int width) {
    ASSIGN_OR_RETURN(const auto values, Read(prefix_ + name + ".weight", {width}));
    for (int rank = 0; rank < ranks_; ++rank) {
      ASSIGN_OR_RETURN(Layer(rank).*field, Upload(rank, values, width));
    }
    return absl::OkStatus();
  }

  absl::Status LoadSplitByOutputs(std::unique_ptr<Matrix> LayerWeights::* field, bool biased,
                                  const std::vector<Projection>& stack) {
    std::vector<std::vector<Bf16>> weights(ranks_);
    std::vector<std::vector<Bf16>> biases(ranks_);
    // The second reading of a tensor stays out of the fingerprint.
    const bool adapted = field == &LayerWeights::adapted_qkv;
    const auto read = [&](const std::string& name, const std::vector<int64_t>& shape) {
      return adapted ? checkpoint_.Read(prefix_ + name, shape) : Read(prefix_ + name, shape);
    };
    for (const auto& [name, outputs, share] : stack) {
      ASSIGN_OR_RETURN(auto all, read(name + ".weight", {outputs, config_.width}));
      if (adapted) RETURN_IF_ERROR(adapter_->AddTo(prefix_ + name, config_.width, all));
      for (int rank = 0; rank < ranks_; ++rank) {
        AppendRows(all, share(rank), config_.width, weights[rank]);
      }
      if (!biased) continue;
      ASSIGN_OR_RETURN(const auto bias, read(name + ".bias", {outputs}));
      for (int rank = 0; rank < ranks_; ++rank) AppendRows(bias, share(rank), 1, biases[rank]);
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      const int outputs = weights[rank].size() / config_.width;
      ASSIGN_OR_RETURN(Layer(rank).*field,
                       Pack(rank, {weights[rank].data(), biased ? biases[rank].data() : nullptr,
                                   outputs, config_.width}));
    }
    return absl::OkStatus();
  }

  // The ranks' products are summed, so only the first adds the bias.
  absl::Status LoadSplitByInputs(std::unique_ptr<Matrix> LayerWeights::* field, bool biased,
                                 const std::string& name, int inputs, const Share& share) {
    ASSIGN_OR_RETURN(const auto all, Read(prefix_ + name + ".weight", {config_.width, inputs}));
    std::vector<Bf16> bias;
    if (biased) {
      ASSIGN_OR_RETURN(bias, Read(prefix_ + name + ".bias", {config_.width}));
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      const Range columns = share(rank);
      std::vector<Bf16> weights;
      weights.reserve(static_cast<size_t>(config_.width) * columns.count);
      for (int64_t row = 0; row < config_.width; ++row) {
        const auto start = all.begin() + row * inputs + columns.first;
        weights.insert(weights.end(), start, start + columns.count);
      }
      ASSIGN_OR_RETURN(Layer(rank).*field,
                       Pack(rank, {weights.data(), biased && rank == 0 ? bias.data() : nullptr,
                                   config_.width, columns.count}));
    }
    return absl::OkStatus();
  }

  // SHA-256 runs at a tenth of XXH3's speed, so it only joins the tensors' 128-bit hashes.
  absl::StatusOr<std::vector<Bf16>> Read(const std::string& name,
                                         const std::vector<int64_t>& shape) {
    ASSIGN_OR_RETURN(auto values, checkpoint_.Read(name, shape));
    const XXH128_hash_t hash = XXH3_128bits(values.data(), values.size() * sizeof(Bf16));
    hasher_.Add(name).AddArray(std::span(&hash, 1));
    return values;
  }

  template <typename T>
  absl::StatusOr<Tensor<T>> Upload(int rank, const std::vector<T>& values, int columns) {
    Device& device = model_.backend_.device(rank);
    const size_t bytes = values.size() * sizeof(T);
    ASSIGN_OR_RETURN(Buffer buffer, device.Allocate(bytes));
    RETURN_IF_ERROR(device.Copy(buffer.get(), values.data(), bytes));
    model_.weight_bytes_ += bytes;
    return Tensor<T>{std::move(buffer), static_cast<int>(values.size() / columns), columns};
  }

  absl::StatusOr<std::unique_ptr<Matrix>> Pack(int rank, const MatrixSource& source) {
    ASSIGN_OR_RETURN(auto matrix, model_.backend_.device(rank).MakeMatrix(source));
    model_.weight_bytes_ += matrix->bytes();
    return matrix;
  }

  LayerWeights& Layer(int rank) { return model_.shards_[rank].layers.back(); }

  Model& model_;
  const Checkpoint& checkpoint_;
  const EncodingAdapter* const adapter_;
  const ModelConfig& config_ = model_.config_;
  const int ranks_ = model_.backend_.ranks();
  FieldHasher hasher_;
  std::string prefix_;  // of the current layer's tensor names
};

absl::StatusOr<std::unique_ptr<Model>> Model::Load(Backend& backend, const ModelConfig& config,
                                                   const Checkpoint& checkpoint,
                                                   std::string_view tokenizer,
                                                   const EncodingAdapter* adapter) {
  std::unique_ptr<Model> model(new Model(backend, config));
  RETURN_IF_ERROR(Loader(*model, checkpoint, adapter).Load(tokenizer));
  return model;
}

}  // namespace memshift
