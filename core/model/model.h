#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/model/checkpoint.h"
#include "core/model/config.h"
#include "kernels/device.h"

namespace memshift {

class EncodingAdapter;

// Shapes are [outputs, inputs], with the heads and feed-forward columns of one rank.
struct LayerWeights {
  int feed_forward_width = 0;
  Tensor<Bf16> attention_norm;          // [width]
  std::unique_ptr<Matrix> qkv;          // [qkv width, width]
  std::unique_ptr<Matrix> adapted_qkv;  // the same with an EncodingAdapter, or null
  Tensor<Bf16> query_norm;              // [head_dim], or null
  Tensor<Bf16> key_norm;                // [head_dim], or null
  std::unique_ptr<Matrix> output;       // [width, query width]
  Tensor<Bf16> feed_forward_norm;       // [width]
  std::unique_ptr<Matrix> gate_up;      // [2 * feed-forward width, width]
  std::unique_ptr<Matrix> down;         // [width, feed-forward width]
};

// What one rank holds of a model.
struct Shard {
  HeadShape heads;
  int first_logit = 0;
  int logits = 0;
  Tensor<Bf16> embeddings;  // [vocabulary, width]
  Tensor<float> rope;       // [context, head_dim]
  std::vector<LayerWeights> layers;
  Tensor<Bf16> final_norm;       // [width]
  std::unique_ptr<Matrix> head;  // [logits, width], giving float
};

// A model's weights on a back end, which must outlive it. Immutable.
class Model {
 public:
  // `tokenizer` is the text of tokenizer.json, which goes into the fingerprint.
  static absl::StatusOr<std::unique_ptr<Model>> Load(Backend& backend, const ModelConfig& config,
                                                     const Checkpoint& checkpoint,
                                                     std::string_view tokenizer,
                                                     const EncodingAdapter* adapter = nullptr);

  Backend& backend() const { return backend_; }
  const ModelConfig& config() const { return config_; }
  const Shard& shard(int rank) const { return shards_[rank]; }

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
  std::vector<Shard> shards_;
  std::string fingerprint_;
  std::string adapter_digest_;
  size_t weight_bytes_ = 0;
};

}  // namespace memshift
