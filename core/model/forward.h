#pragma once

#include <functional>
#include <span>
#include <vector>

#include "core/kv/pool.h"
#include "core/model/model.h"
#include "core/model/sequence.h"
#include "core/model/workspace.h"

namespace memshift {

struct PassOptions {
  PassKind kind = PassKind::kComplete;
  // Called in order as each of the pool's layers is whole, while later layers still compute.
  std::function<void(int layer)> on_layer = [](int) {};
  // Asked before each layer. True ends the pass with CANCELLED.
  std::function<bool()> abandon = [] { return false; };
  // If set, the device finishes each layer before the next is queued, and this is called between
  // them. It may run another ForwardPass.
  std::function<void()> between_layers;
};

// The one forward pass, for any device and any number of ranks. One thread at a time.
class ForwardPass {
 public:
  explicit ForwardPass(const Model& model) : model_(model), workspaces_(model.backend().ranks()) {}

  // Whether a sequence of this model may have a `draw`. That takes all logits on one GPU, as they
  // are.
  static bool CanDraw(const Model& model);

  // Tokens and positions must be within the model's. After a failure, the rows that the batch
  // would have written hold nothing of use; other rows are untouched.
  absl::Status Run(KvPool& pool, std::span<Sequence* const> batch, const PassOptions& options = {});

 private:
  struct Rank {
    Device& device;
    const Shard& shard;
    Workspace& work;
    int index;
  };

  // These two return whether the pass goes on.
  bool QueueLayer(int layer, const KvPool& pool, std::span<const WatchedRows> watched,
                  PassKind kind);
  bool QueueAttention(int layer, const KvPool& pool, std::span<const WatchedRows> watched,
                      PassKind kind);
  void AddAndNormalize(const Rank& rank, const Tensor<Bf16>& output_norm,
                       const Tensor<Bf16>& input_norm) const;
  void NormalizeInput(const Rank& rank, int layer) const;
  void Recur(const Rank& rank, int layer, const KvPool& pool) const;
  void ProjectKv(const Rank& rank, int layer, KvLayer kv, PassKind kind) const;
  void FitRegressions(int layer);
  void MeasureAttention(const Rank& rank, int layer, KvLayer kv) const;
  void LoadChunks(const Rank& rank, int layer, KvLayer kv) const;
  void KeepLogitRows(const Rank& rank) const;
  void Attend(const Rank& rank, int layer, KvLayer kv) const;
  void FeedForward(const Rank& rank, int layer) const;
  void ProjectLogits(const Rank& rank) const;
  void MeasureDivergence(int layer);
  void SumOutputs();
  void SumOverRanks(float* Workspace::* array, int count);

  absl::Status ReadLogits(std::span<Sequence* const> batch);
  absl::Status ReadAttention(std::span<Sequence* const> batch);
  absl::Status ReadDivergence(std::span<Sequence* const> batch);

  template <typename Step>
  void OnEachRank(const Step& step);

  const Model& model_;
  const ModelConfig& config_ = model_.config();
  Backend& backend_ = model_.backend();
  std::vector<Workspace> workspaces_;
};

}  // namespace memshift
