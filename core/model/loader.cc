// Model::Load.
#include <omp.h>

#include <functional>

#include "core/model/adapter.h"
#include "core/model/model.h"
#include "core/model/weights/ggml_blocks.h"
#include "core/model/weights/scale_search.h"
#include "core/model/weights/tensor_reader.h"
#include "fmt/ranges.h"

namespace memshift {
namespace {

// Which rows or columns of a tensor a rank takes.
using Share = std::function<IndexRange(int rank)>;

// Ends fall on multiples of 8, which keeps every rank's rows aligned for vector loads, and on whole
// units of codes where they can.
IndexRange EvenShare(int size, int rank, int ranks) {
  const int step = size % kCodeUnit == 0 && size >= kCodeUnit * ranks ? kCodeUnit : 8;
  const auto end = [&](int64_t r) -> int {
    return r == ranks ? size : size * r / ranks / step * step;
  };
  return {end(rank), end(rank + 1) - end(rank)};
}

std::string Describe(const Rope& rope) {
  return fmt::format("{} {} {} {} {} {} {} {}", static_cast<int>(rope.kind), rope.theta,
                     rope.factor, rope.original_context, rope.slow_turns, rope.fast_turns,
                     rope.whole_dimensions, rope.amplitude);
}

// All that KV depends on besides the tensors. Stored retention heads are bound to a plain Llama's
// text, so it names only what differs from that.
std::string DescribeSettings(const ModelConfig& config, int quantize_bits) {
  const Rope& first = config.layers[0].attention.rope;
  std::string text = fmt::format("{} {} {} {}", config.heads.query_heads, config.heads.kv_heads,
                                 config.norm_epsilon, Describe(first));
  const Scales& scales = config.scales;
  if (scales != Scales() || config.norm_offset != 0 || !config.key_order.empty() ||
      quantize_bits > 0) {
    text += fmt::format(" {} {} {} {} {} {} {} {}", scales.embeddings, scales.queries,
                        scales.residuals, scales.logits, scales.logit_cap, config.norm_offset,
                        config.key_order, quantize_bits);
  }
  for (int layer = 0; layer < config.depth(); ++layer) {
    const auto& [attention, feed_forward] = config.layers[layer];
    const Rope& rope = attention.rope;
    if (attention.window > 0 || rope != first || rope.share != 1 || !rope.divisors.empty() ||
        feed_forward.experts > 0 || feed_forward.activation != Activation::kSilu) {
      text += fmt::format("; {} {} {} {} {} {} {} {}", layer, attention.window, Describe(rope),
                          rope.share, rope.divisors, feed_forward.chosen, feed_forward.among_chosen,
                          static_cast<int>(feed_forward.activation));
    }
  }
  return text;
}

}  // namespace

// Reads each tensor once, and deals it out to the ranks.
class Model::Loader {
 public:
  Loader(Model& model, const Checkpoint& checkpoint, const LoadOptions& options)
      : model_(model), checkpoint_(checkpoint), options_(options) {}

  absl::Status Load(std::string_view tokenizer) {
    const HeadShape& heads = config_.heads;
    for (int rank = 0; rank < ranks_; ++rank) {
      const IndexRange logits = EvenShare(config_.vocabulary, rank, ranks_);
      model_.shards_.push_back({.heads = {heads.query_heads / ranks_,
                                          config_.kv().HeadsOf(rank, ranks_).count, heads.head_dim},
                                .recurrent = config_.recurrent,
                                .first_logit = logits.first,
                                .logits = logits.count});
      model_.shards_.back().recurrent.key_heads /= ranks_;
      model_.shards_.back().recurrent.value_heads /= ranks_;
    }
    hasher_.Add(tokenizer).Add(DescribeSettings(config_, options_.quantize_bits));
    RETURN_IF_ERROR(LoadEnds());
    for (int layer = 0; layer < config_.depth(); ++layer) RETURN_IF_ERROR(LoadLayer(layer));
    model_.fingerprint_ = hasher_.Finish();
    // An idle team left on this thread would make the passes' team sleep at its barriers.
    omp_pause_resource_all(omp_pause_soft);
    if (options_.adapter == nullptr) return absl::OkStatus();
    model_.adapter_digest_ = options_.adapter->digest();
    return options_.adapter->CheckModel(model_.fingerprint_);
  }

 private:
  using Field = Linear LayerWeights::*;

  absl::Status LoadEnds() {
    const std::vector<int64_t> shape{config_.vocabulary, config_.width};
    constexpr char kHead[] = "lm_head.weight";
    // As in transformers, tying fills in the tensor that is missing, and replaces none.
    const bool only_head = config_.tied_embeddings && checkpoint_.Has(kHead) &&
                           !checkpoint_.Has("model.embed_tokens.weight");
    ASSIGN_OR_RETURN(Weights table,
                     reader_.Projection(only_head ? "lm_head" : "model.embed_tokens", shape));
    ASSIGN_OR_RETURN(const auto norm, ReadNorm("model.norm", config_.width));
    bool has_own_head = !config_.tied_embeddings;
    if (!has_own_head && checkpoint_.Has(kHead)) {
      // A mere copy stays out of the fingerprint, which retention heads are bound to.
      ASSIGN_OR_RETURN(const Weights head, checkpoint_.ReadMatrix(kHead, shape));
      has_own_head = head.Hash() != table.Hash();
    }
    table = QuantizedTable(std::move(table));
    if (!table.order.empty()) table = table.Decoded();
    const bool is_shared = !has_own_head && !table.coding.plain() && ranks_ == 1;
    for (int rank = 0; rank < ranks_; ++rank) {
      Shard& shard = model_.shards_[rank];
      ASSIGN_OR_RETURN(shard.embeddings, UploadCoded(rank, table, is_shared ? panel_width_ : 1, 1));
      ASSIGN_OR_RETURN(shard.final_norm, Upload(rank, norm));
      if (is_shared) shard.head.parts.push_back({shard.embeddings.view});
    }
    if (is_shared) return absl::OkStatus();
    if (has_own_head) {
      ASSIGN_OR_RETURN(table, reader_.Projection("lm_head", shape));
      table = QuantizedTable(std::move(table));
    }
    for (int rank = 0; rank < ranks_; ++rank) {
      Shard& shard = model_.shards_[rank];
      std::vector<Weights> own(1);
      own[0] = table.Rows(IndexRange{shard.first_logit, shard.logits}.Indices());
      ASSIGN_OR_RETURN(shard.head, MakeLinear(rank, std::move(own), 0, DataType::kFloat));
    }
    return absl::OkStatus();
  }

  absl::Status LoadLayer(int layer) {
    prefix_ = fmt::format("model.layers.{}.", layer);
    const auto& [attention, feed_forward] = config_.layers[layer];
    for (int rank = 0; rank < ranks_; ++rank) {
      model_.shards_[rank].layers.push_back(
          {EvenShare(feed_forward.width, rank, ranks_).count,
           EvenShare(feed_forward.shared_width, rank, ranks_).count});
    }
    const NormNames& norms = config_.family->norms;
    RETURN_IF_ERROR(LoadNorm(&LayerWeights::attention_norm, norms.attention_input, config_.width));
    RETURN_IF_ERROR(
        LoadNorm(&LayerWeights::feed_forward_norm, norms.feed_forward_input, config_.width));
    RETURN_IF_ERROR(LoadNorm(&LayerWeights::output_norm, norms.attention_output, config_.width));
    RETURN_IF_ERROR(LoadNorm(&LayerWeights::down_norm, norms.feed_forward_output, config_.width));
    RETURN_IF_ERROR(attention.is_recurrent ? LoadRecurrent() : LoadAttention(attention));
    return LoadFeedForward(feed_forward);
  }

  absl::Status LoadRope(const Rope& rope) {
    const size_t index = std::ranges::find(ropes_, rope) - ropes_.begin();
    if (index == ropes_.size()) {
      const auto table =
          RopeTable(ropes_.emplace_back(rope), config_.heads.head_dim, config_.context);
      for (int rank = 0; rank < ranks_; ++rank) {
        ASSIGN_OR_RETURN(model_.shards_[rank].ropes.emplace_back(), Upload(rank, table));
      }
    }
    for (int rank = 0; rank < ranks_; ++rank)
      Layer(rank).rope = model_.shards_[rank].ropes[index].data();
    return absl::OkStatus();
  }

  absl::Status LoadAttention(const AttentionSpec& spec) {
    const HeadShape& heads = config_.heads;
    const Share queries = [&](int rank) {
      return IndexRange{rank * heads.query_width() / ranks_, heads.query_width() / ranks_};
    };
    const Share keys = [&](int rank) {
      const HeadRange range = config_.kv().HeadsOf(rank, ranks_);
      return IndexRange{range.first * heads.head_dim, range.count * heads.head_dim};
    };
    RETURN_IF_ERROR(LoadRope(spec.rope));
    if (spec.head_norm != HeadNorm::kNone) {
      const bool whole = spec.head_norm == HeadNorm::kAllHeads;
      MEMSHIFT_CHECK(!whole || config_.key_order.empty());
      RETURN_IF_ERROR(LoadNorm(&LayerWeights::query_norm, "self_attn.q_norm",
                               whole ? heads.query_width() : heads.head_dim, config_.key_order));
      RETURN_IF_ERROR(LoadNorm(&LayerWeights::key_norm, "self_attn.k_norm",
                               whole ? heads.kv_width() : heads.head_dim, config_.key_order));
    }
    ASSIGN_OR_RETURN(std::vector<Weights> qkv, reader_.QueriesKeysAndValues(prefix_, spec));
    if (spec.is_gated) {
      RETURN_IF_ERROR(SplitOutputs(&LayerWeights::gates, {std::move(qkv.back())}, {queries}));
      qkv.pop_back();
    }
    if (options_.adapter != nullptr) {
      std::vector<Weights> adapted;
      for (int i = 0; i < 3; ++i) {
        RETURN_IF_ERROR(
            options_.adapter->AddTo(fmt::format("{}self_attn.{}_proj", prefix_, "qkv"[i]),
                                    config_.width, adapted.emplace_back(qkv[i].Decoded()).values));
      }
      RETURN_IF_ERROR(SplitOutputs(&LayerWeights::adapted_qkv, InOurOrder(std::move(adapted)),
                                   {queries, keys, keys}));
    }
    qkv[2] = Quantized(std::move(qkv[2]), IsSensitiveLayer());
    RETURN_IF_ERROR(
        SplitOutputs(&LayerWeights::qkv, InOurOrder(std::move(qkv)), {queries, keys, keys}));
    if (spec.sinks) {
      ASSIGN_OR_RETURN(const auto sinks,
                       reader_.Vector(prefix_ + "self_attn.sinks", {heads.query_heads}));
      for (int rank = 0; rank < ranks_; ++rank) {
        ASSIGN_OR_RETURN(Layer(rank).sinks, Upload(rank, PartOf(sinks, rank)));
      }
    }
    ASSIGN_OR_RETURN(Weights output,
                     reader_.Projection(prefix_ + "self_attn.o_proj",
                                        {config_.width, heads.query_width()}, spec.output_bias));
    return SplitInputs(&LayerWeights::output, std::move(output), queries);
  }

  absl::Status LoadRecurrent() {
    ASSIGN_OR_RETURN(auto read, reader_.ReadRecurrent(prefix_));
    const RecurrentShape& own = model_.shards_[0].recurrent;
    const auto each = [](int count) -> Share {
      return [count](int rank) { return IndexRange{rank * count, count}; };
    };
    for (int rank = 0; rank < ranks_; ++rank) {
      RecurrentWeights& weights = Layer(rank).recurrent;
      for (const Weights& rates : read.rates) {
        ASSIGN_OR_RETURN(
            weights.rates.parts.emplace_back(),
            UploadCoded(rank, rates.Rows(each(own.value_heads)(rank).Indices()), panel_width_, 1));
      }
      const std::vector<float> by_channel = PartOf(read.taps, rank);
      std::vector<float> taps(by_channel.size());
      for (size_t i = 0; i < taps.size(); ++i)
        taps[i % own.taps * own.mixed_width() + i / own.taps] = by_channel[i];
      ASSIGN_OR_RETURN(weights.taps, Upload(rank, taps));
      ASSIGN_OR_RETURN(weights.decays, Upload(rank, PartOf(read.decays, rank)));
      ASSIGN_OR_RETURN(weights.biases, Upload(rank, PartOf(read.biases, rank)));
      ASSIGN_OR_RETURN(weights.norm, Upload(rank, read.norm));
    }
    const Share values = each(own.value_width());
    RETURN_IF_ERROR(
        SplitOutputs(&LayerWeights::qkv, {std::move(read.mixed)}, {each(own.mixed_width())}));
    RETURN_IF_ERROR(SplitOutputs(&LayerWeights::gates, {std::move(read.gates)}, {values}));
    return SplitInputs(&LayerWeights::output, std::move(read.output), values);
  }

  template <typename T>
  std::vector<T> PartOf(const std::vector<T>& values, int rank) const {
    const size_t own = values.size() / ranks_;
    return {values.begin() + rank * own, values.begin() + (rank + 1) * own};
  }

  std::vector<Weights> InOurOrder(std::vector<Weights> qkv) const {
    const int dim = config_.heads.head_dim;
    for (int part = 0; part < 2 && !config_.key_order.empty(); ++part) {
      std::vector<int32_t> rows(qkv[part].rows);
      for (int row = 0; row < rows.size(); ++row)
        rows[row] = row / dim * dim + config_.key_order[row % dim];
      qkv[part] = qkv[part].Rows(rows);
    }
    return qkv;
  }

  // Every rank has the whole router, and a part of each expert.
  absl::Status LoadFeedForward(const FeedForwardSpec& spec) {
    ASSIGN_OR_RETURN(auto read, reader_.ReadFeedForward(prefix_, spec));
    RETURN_IF_ERROR(DealExperts(std::move(read), spec.width, spec.experts, &LayerWeights::gate_up,
                                &LayerWeights::down));
    if (spec.shared_width == 0) return absl::OkStatus();
    ASSIGN_OR_RETURN(read, reader_.ReadSharedExpert(prefix_, spec.shared_width));
    return DealExperts(std::move(read), spec.shared_width, 0, &LayerWeights::shared_gate_up,
                       &LayerWeights::shared_down);
  }

  absl::Status DealExperts(TensorReader::FeedForward read, int width, int experts, Field gate_up,
                           Field down) {
    for (int rank = 0; rank < ranks_ && read.router.rows > 0; ++rank) {
      ASSIGN_OR_RETURN(Layer(rank).router.parts.emplace_back(),
                       UploadCoded(rank, read.router, panel_width_, 1));
    }
    const Share columns = [&](int rank) { return EvenShare(width, rank, ranks_); };
    std::vector<Weights> both;
    both.push_back(std::move(read.gate));
    both.push_back(std::move(read.up));
    RETURN_IF_ERROR(SplitOutputs(gate_up, std::move(both), {columns, columns}, experts));
    return SplitInputs(down, Quantized(std::move(read.down), IsSensitiveLayer()), columns, experts);
  }

  absl::StatusOr<std::vector<Bf16>> ReadNorm(const std::string& name, int width) {
    ASSIGN_OR_RETURN(auto values, reader_.Vector(name + ".weight", {width}));
    for (Bf16& value : values) value = ToBf16(ToFloat(value) + config_.norm_offset);
    return values;
  }

  absl::Status LoadNorm(Tensor<Bf16> LayerWeights::* field, const char* name, int width,
                        std::span<const int32_t> order = {}) {
    if (name == nullptr) return absl::OkStatus();
    ASSIGN_OR_RETURN(auto values, ReadNorm(prefix_ + name, width));
    if (!order.empty()) values = Weights::Plain(std::move(values), 1).Rows(order).values;
    for (int rank = 0; rank < ranks_; ++rank) {
      ASSIGN_OR_RETURN(Layer(rank).*field, Upload(rank, values));
    }
    return absl::OkStatus();
  }

  absl::Status SplitOutputs(Field field, std::vector<Weights> parts,
                            const std::vector<Share>& shares, int experts = 0) {
    for (Weights& part : parts) part = Quantized(std::move(part));
    for (int rank = 0; rank < ranks_; ++rank) {
      std::vector<Weights> own;
      for (size_t i = 0; i < parts.size(); ++i) {
        const IndexRange share = shares[i](rank);
        std::vector<int32_t> rows;
        for (int first = 0; first < parts[i].rows; first += parts[i].rows / std::max(experts, 1)) {
          for (int row = 0; row < share.count; ++row) rows.push_back(first + share.first + row);
        }
        own.push_back(ranks_ == 1 ? std::move(parts[i]) : parts[i].Rows(rows));
      }
      ASSIGN_OR_RETURN(Layer(rank).*field, MakeLinear(rank, std::move(own), experts));
    }
    return absl::OkStatus();
  }

  // The ranks' products are summed, so only the first adds the bias.
  absl::Status SplitInputs(Field field, Weights all, const Share& share, int experts = 0) {
    all = Quantized(std::move(all));
    for (int rank = 0; rank < ranks_; ++rank) {
      auto columns = all.Columns(share(rank));
      RETURN_IF_ERROR(Annotate(columns.status(), prefix_));
      std::vector<Weights> own;
      own.push_back(*std::move(columns));
      all.bias.clear();
      ASSIGN_OR_RETURN(Layer(rank).*field, MakeLinear(rank, std::move(own), experts));
    }
    return absl::OkStatus();
  }

  // As in llama.cpp's Q4_K_M, some layers keep more bits of their values and their down projection.
  bool IsSensitiveLayer() const {
    const int layer = model_.shards_[0].layers.size() - 1;
    const int eighth = config_.depth() / 8;
    return layer < eighth || layer >= 7 * config_.depth() / 8 || (layer - eighth) % 3 == 2;
  }

  // Rows that fit no K-quant get more than 4 bits too.
  Weights Quantized(Weights weights, bool is_sensitive = false) const {
    constexpr int kSuperBlock = 256;
    if (options_.quantize_bits == 0 || !weights.coding.plain() || weights.columns % kCodeUnit != 0)
      return weights;
    const bool is_wide = weights.columns % kSuperBlock == 0;
    Weights coded =
        options_.quantize_bits == 4 && is_wide
            ? QuantizeAs(is_sensitive ? GGML_TYPE_Q6_K : GGML_TYPE_Q4_K, weights)
            : QuantizeBySearch(options_.quantize_bits == 8 || is_sensitive ? 8 : 5, weights);
    coded.coding.rounds_inputs = true;
    return coded;
  }

  // Rounding the head's inputs would go straight into the logits.
  Weights QuantizedTable(Weights table) const {
    table = Quantized(std::move(table), /*is_sensitive=*/true);
    table.coding.rounds_inputs = false;
    return table;
  }

  absl::StatusOr<Linear> MakeLinear(int rank, std::vector<Weights> parts, int experts,
                                    DataType type = DataType::kBf16) {
    Linear linear;
    if (experts > 0 || !std::ranges::all_of(parts, &Coding::plain, &Weights::coding)) {
      for (const Weights& part : parts) {
        ASSIGN_OR_RETURN(linear.parts.emplace_back(),
                         UploadCoded(rank, part, panel_width_, std::max(experts, 1)));
      }
      return linear;
    }
    Weights all;
    for (Weights& part : parts) RETURN_IF_ERROR(all.Append(std::move(part)));
    ASSIGN_OR_RETURN(linear.plain,
                     model_.backend_.device(rank).MakeMatrix(
                         {all.values.data(), all.bias.empty() ? nullptr : all.bias.data(), all.rows,
                          all.columns, type}));
    model_.weight_bytes_ += linear.plain->bytes();
    if (auto shared = linear.plain->shared())
      model_.shards_[rank].shared.push_back(*std::move(shared));
    return linear;
  }

  absl::StatusOr<CodedWeights> UploadCoded(int rank, const Weights& weights, int width,
                                           int experts) {
    ASSIGN_OR_RETURN(auto coded,
                     CodedWeights::Upload(model_.backend_.device(rank), weights, width, experts));
    model_.weight_bytes_ += coded.bytes;
    return coded;
  }

  template <typename T>
  absl::StatusOr<Tensor<T>> Upload(int rank, const std::vector<T>& values) {
    Device& device = model_.backend_.device(rank);
    const size_t bytes = values.size() * sizeof(T);
    ASSIGN_OR_RETURN(Buffer buffer, device.Allocate(bytes));
    RETURN_IF_ERROR(device.Copy(buffer.get(), values.data(), bytes));
    model_.weight_bytes_ += bytes;
    return Tensor<T>{std::move(buffer)};
  }

  LayerWeights& Layer(int rank) { return model_.shards_[rank].layers.back(); }

  Model& model_;
  const Checkpoint& checkpoint_;
  const LoadOptions& options_;
  const ModelConfig& config_ = model_.config_;
  const int ranks_ = model_.backend_.ranks();
  const int panel_width_ = model_.backend_.traits().panel_width;
  FieldHasher hasher_;
  TensorReader reader_{checkpoint_, config_, hasher_};
  std::vector<Rope> ropes_;  // of each shard's tables
  std::string prefix_;       // of the current layer's tensor names
};

absl::StatusOr<std::unique_ptr<Model>> Model::Load(Backend& backend, const ModelConfig& config,
                                                   const Checkpoint& checkpoint,
                                                   std::string_view tokenizer,
                                                   const LoadOptions& options) {
  RETURN_IF_ERROR(Check(backend, config));
  std::unique_ptr<Model> model(new Model(backend, config));
  RETURN_IF_ERROR(Loader(*model, checkpoint, options).Load(tokenizer));
  return model;
}

}  // namespace memshift
