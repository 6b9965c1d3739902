#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/kv/host_slabs.h"
#include "core/model/config.h"
#include "core/model/weights/checkpoint.h"
#include "core/model/weights/linear.h"

namespace memshift {

class EncodingAdapter;

// As in RecurOp and GateOp.
struct RecurrentWeights {
  Linear rates;  // [2 * value heads, width], giving float
  Tensor<float> taps;
  Tensor<float> decays;
  Tensor<float> biases;
  Tensor<Bf16> norm;
};

// Shapes are [outputs, inputs], with the heads and feed-forward columns of one rank. What a layer
// lacks is empty.
struct LayerWeights {
  int feed_forward_width = 0;
  int shared_width = 0;
  const float* rope = nullptr;  // [context, head_dim]
  Tensor<Bf16> attention_norm;  // [width]
  Linear qkv;                   // [qkv width, width], or [mixed width, width] if it is recurrent
  Linear adapted_qkv;           // the same with an EncodingAdapter
  Tensor<Bf16> query_norm;      // [head_dim], or [query width]
  Tensor<Bf16> key_norm;        // [head_dim], or [kv width]
  Tensor<Bf16> sinks;           // [query heads]
  RecurrentWeights recurrent;
  Linear gates;                    // [the inputs of `output`, width]
  Linear output;                   // [width, query width], or [width, value width]
  Tensor<Bf16> output_norm;        // [width]
  Tensor<Bf16> feed_forward_norm;  // [width]
  Linear router;                   // [experts, width], and a row for a shared one
  Linear gate_up;                  // [2 * feed-forward width, width], for each expert
  Linear down;                     // [width, feed-forward width], for each expert
  Linear shared_gate_up;
  Linear shared_down;
  Tensor<Bf16> down_norm;  // [width]
};

// What one rank holds of a model.
struct Shard {
  HeadShape heads;
  RecurrentShape recurrent;
  int first_logit = 0;
  int logits = 0;
  CodedWeights embeddings;  // [vocabulary, width]
  std::vector<Tensor<float>> ropes;
  std::vector<LayerWeights> layers;
  Tensor<Bf16> final_norm;           // [width]
  Linear head;                       // [logits, width], giving float
  std::vector<SharedMatrix> shared;  // those of the above that another process can open
};

struct LoadOptions {
  const EncodingAdapter* adapter = nullptr;
  int quantize_bits = 0;  // 8 or 4 quantizes the weights that are not yet
};

// A model's weights on a back end, which must outlive it. Immutable.
class Model {
 public:
  // `tokenizer` is the text of tokenizer.json, which goes into the fingerprint.
  static absl::StatusOr<std::unique_ptr<Model>> Load(Backend& backend, const ModelConfig& config,
                                                     const Checkpoint& checkpoint,
                                                     std::string_view tokenizer,
                                                     const LoadOptions& options = {});
  // Whether the back end can run such a model. It needs no weights.
  static absl::Status Check(const Backend& backend, const ModelConfig& config);

  Backend& backend() const { return backend_; }
  const ModelConfig& config() const { return config_; }
  HostSlabs& page_memory() const { return page_memory_; }  // for PageRows
  const Shard& shard(int rank) const { return shards_[rank]; }

  // [tokens, width], without the model's scale. Any thread may call it.
  absl::StatusOr<std::vector<float>> ReadEmbeddings(std::span<const TokenId> tokens) const;

  // SHA-256 of the weights, the tokenizer and every setting that KV depends on. It is the same on
  // any device and for any number of ranks.
  const std::string& fingerprint() const { return fingerprint_; }
  const std::string& adapter_digest() const { return adapter_digest_; }  // empty without one
  size_t weight_bytes() const { return weight_bytes_; }

 private:
  class Loader;

  Model(Backend& backend, ModelConfig config) : backend_(backend), config_(std::move(config)) {}

  Backend& backend_;
  const ModelConfig config_;
  mutable HostSlabs page_memory_{backend_, config_.kv().page_bytes()};
  std::vector<Shard> shards_;
  std::string fingerprint_;
  std::string adapter_digest_;
  size_t weight_bytes_ = 0;
};

}  // namespace memshift
