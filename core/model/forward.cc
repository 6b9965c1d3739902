#include "core/model/forward.h"

#include <cmath>
#include <numeric>

#include "core/model/attend.h"
#include "core/model/watch.h"

namespace memshift {

bool ForwardPass::CanDraw(const Model& model) {
  const Scales& scales = model.config().scales;
  return model.backend().traits().has_own_memory && model.backend().ranks() == 1 &&
         scales.logits == 1 && scales.logit_cap == 0;
}

absl::Status ForwardPass::Run(KvPool& pool, std::span<Sequence* const> batch,
                              const PassOptions& options) {
  const PassTables tables(batch, backend_.device(0).AttentionTileRows(model_.shard(0).heads));
  if (config_.is_hybrid() && tables.spans.size() < batch.size())
    return Unimplemented("a model with recurrent layers can only be computed exactly");
  for (int rank = 0; rank < backend_.ranks(); ++rank) {
    RETURN_IF_ERROR(workspaces_[rank].Prepare(model_, rank, tables));
  }
  const auto watched = std::span(tables.watched)
                           .first(options.kind == PassKind::kComplete ? tables.watched.size() : 0);
  int layer = 0;
  bool more = true;
  bool abandoned = false;
  const auto queue = [&] {
    do {
      abandoned = options.abandon();
      more = !abandoned && QueueLayer(layer++, pool, watched, options.kind);
    } while (more && !options.between_layers);
  };
  while (more) {
    if (layer > 0) options.between_layers();
    RETURN_IF_ERROR(backend_.Execute(queue, options.on_layer));
  }
  if (abandoned) return Cancelled("the pass was abandoned");
  for (int rank = 0; rank < backend_.ranks(); ++rank) {
    RETURN_IF_ERROR(ReadWatch(model_, rank, workspaces_[rank], watched));
  }
  RETURN_IF_ERROR(CountPagedReads(model_, workspaces_, batch));
  if (options.kind == PassKind::kAttention) return ReadAttention(batch);
  return options.kind == PassKind::kScout ? ReadDivergence(batch) : ReadLogits(batch);
}

template <typename Step>
void ForwardPass::OnEachRank(const Step& step) {
  for (int rank = 0; rank < backend_.ranks(); ++rank) {
    step(Rank{backend_.device(rank), model_.shard(rank), workspaces_[rank], rank});
  }
}

bool ForwardPass::QueueLayer(int layer, const KvPool& pool, std::span<const WatchedRows> watched,
                             PassKind kind) {
  if (layer == 0) {
    OnEachRank([&](const Rank& rank) {
      rank.device.Run(EmbedOp{rank.shard.embeddings.view, rank.work.tokens, rank.work.hidden,
                              config_.scales.embeddings});
    });
  }
  OnEachRank([&](const Rank& rank) { NormalizeInput(rank, layer); });
  if (config_.layers[layer].attention.is_recurrent) {
    OnEachRank([&](const Rank& rank) { Recur(rank, layer, pool); });
  } else if (!QueueAttention(layer, pool, watched, kind)) {
    return false;
  }
  SumOutputs();
  OnEachRank([&](const Rank& rank) { FeedForward(rank, layer); });
  SumOutputs();
  if (layer + 1 < config_.depth()) return true;
  OnEachRank([&](const Rank& rank) { ProjectLogits(rank); });
  return false;
}

bool ForwardPass::QueueAttention(int layer, const KvPool& pool,
                                 std::span<const WatchedRows> watched, PassKind kind) {
  const bool scouting = kind == PassKind::kScout;
  const bool last = layer + 1 == config_.depth();
  const int kv_layer = config_.KvLayersBefore(layer);
  FitRegressions(layer);
  OnEachRank([&](const Rank& rank) {
    ProjectKv(rank, layer, pool.Layer(rank.index, kv_layer), kind);
    if (!scouting) LoadChunks(rank, layer, pool.Layer(rank.index, kv_layer));
    QueueWatch(model_, rank.index, rank.work, watched, layer, pool.Layer(rank.index, kv_layer));
  });
  if (scouting && (layer == kFirstDriftingLayer || last)) {
    MeasureDivergence(layer);
    return false;
  }
  if (kind == PassKind::kAttention) {
    OnEachRank(
        [&](const Rank& rank) { MeasureAttention(rank, layer, pool.Layer(rank.index, kv_layer)); });
    if (last) {
      SumOverRanks(&Workspace::mass, workspaces_[0].entries);
      return false;
    }
  }
  backend_.Mark(kv_layer);
  if (last) {
    if (workspaces_[0].logit_queries.in_pool.rows == 0) return false;
    OnEachRank([&](const Rank& rank) { KeepLogitRows(rank); });
  }
  OnEachRank([&](const Rank& rank) { Attend(rank, layer, pool.Layer(rank.index, kv_layer)); });
  return true;
}

// Adds a block's output to the hidden state, and makes the next block's input. Either norm may be
// empty.
void ForwardPass::AddAndNormalize(const Rank& rank, const Tensor<Bf16>& output_norm,
                                  const Tensor<Bf16>& input_norm) const {
  const Workspace& work = rank.work;
  if (output_norm.data() != nullptr) {
    rank.device.Run(
        NormalizeOp{work.normed, 0, config_.width, output_norm.data(), config_.norm_epsilon});
  }
  rank.device.Run(AddNormOp{work.hidden, work.normed, input_norm.data(), work.normed,
                            config_.norm_epsilon, config_.scales.residuals});
}

void ForwardPass::NormalizeInput(const Rank& rank, int layer) const {
  const auto& [device, shard, work, index] = rank;
  const Tensor<Bf16>& norm = shard.layers[layer].attention_norm;
  if (layer > 0) return AddAndNormalize(rank, shard.layers[layer - 1].down_norm, norm);
  device.Run(AddNormOp{work.hidden, {}, norm.data(), work.normed, config_.norm_epsilon});
}

void ForwardPass::Recur(const Rank& rank, int layer, const KvPool& pool) const {
  const auto& [device, shard, work, index] = rank;
  const LayerWeights& weights = shard.layers[layer];
  const RecurrentWeights& own = weights.recurrent;
  const RecurrentShape& shape = shard.recurrent;
  weights.qkv.Queue(device, work.normed, work.mixed);
  weights.gates.Queue(device, work.normed, work.recurred_gates);
  own.rates.Queue(device, work.normed, work.rates);
  const StateRows states{.pool = reinterpret_cast<float*>(pool.Layer(index, 0).sides[kKey]),
                         .slots = work.state_slots,
                         .rows = config_.state_rows(),
                         .capacity = pool.rows().capacity(),
                         .kv_heads = shard.heads.kv_heads,
                         .piece = static_cast<int>(pool.shape().head_bytes() / sizeof(float)),
                         .key_heads = shape.key_heads / shard.heads.kv_heads,
                         .head_floats = shape.state_floats(),
                         .layer = layer - config_.KvLayersBefore(layer)};
  device.Run(RecurOp{work.mixed, work.rates, own.taps.data(), own.decays.data(), own.biases.data(),
                     work.spans, work.span_count, states, shape, work.convolved, work.recurred});
  device.Run(GateOp{{work.recurred.data, work.recurred.rows * shape.value_heads, shape.value_dim},
                    work.recurred_gates.data,
                    own.norm.data(),
                    config_.norm_epsilon});
  weights.output.Queue(device, work.recurred, work.normed);
}

void ForwardPass::ProjectKv(const Rank& rank, int layer, KvLayer kv, PassKind kind) const {
  const auto& [device, shard, work, index] = rank;
  const LayerWeights& weights = shard.layers[layer];
  const int rows = work.queries.in_pool.rows;
  if (!weights.gates.empty()) weights.gates.Queue(device, work.normed, work.gates);
  const bool adapted = kind == PassKind::kEncoding && !weights.adapted_qkv.empty();
  (adapted ? weights.adapted_qkv : weights.qkv).Queue(device, work.normed, work.qkv);
  const HeadShape& heads = shard.heads;
  if (const HeadNorm norm = config_.layers[layer].attention.head_norm;
      norm == HeadNorm::kEachHead) {
    device.Run(NormalizeHeadsOp{work.qkv.data, weights.query_norm.data(), weights.key_norm.data(),
                                rows, heads, config_.norm_epsilon});
  } else if (norm == HeadNorm::kAllHeads) {
    device.Run(NormalizeOp{work.qkv, 0, heads.query_width(), weights.query_norm.data(),
                           config_.norm_epsilon});
    device.Run(NormalizeOp{work.qkv, heads.query_width(), heads.kv_width(), weights.key_norm.data(),
                           config_.norm_epsilon});
  }
  device.Run(RotateAndStoreOp{work.qkv.data, work.positions, work.row_slots, weights.rope, kv, rows,
                              heads, config_.scales.queries});
  work.captured.layer = layer;
  if (work.captured.chunk_count > 0) device.Run(EncodeChunksOp{work.captured, work.qkv.data});
}

void ForwardPass::FitRegressions(int layer) {
  const Workspace& any = workspaces_[0];
  if (any.fit.group_count == 0 || layer < kFirstDriftingLayer) return;
  if (layer > kFirstDriftingLayer && !any.refits) return;
  OnEachRank([&](const Rank& rank) {
    rank.work.reused.layer = layer;
    rank.device.Run(
        CenterOp{rank.work.reused, rank.work.fit, rank.work.features, rank.work.spreads});
  });
  SumOverRanks(&Workspace::spreads, any.fit.group_count * kSides);
  OnEachRank([&](const Rank& rank) {
    const Workspace& work = rank.work;
    rank.device.Run(SimilarityOp{work.reused, work.fit, work.features, work.spreads, work.dots});
  });
  SumOverRanks(&Workspace::dots, any.reused.tokens * kDotColumns);
  OnEachRank([&](const Rank& rank) {
    const Workspace& work = rank.work;
    rank.device.Run(
        SolveOp{work.reused, work.fit, work.reused_positions, work.dots, work.solve_scratch});
  });
}

void ForwardPass::MeasureAttention(const Rank& rank, int layer, KvLayer kv) const {
  const auto& [device, shard, work, index] = rank;
  device.Run(AttentionMassOp{work.qkv.data, work.queries.in_pool.visible, work.first_slots,
                             work.slots, kv.sides[kKey], work.mass, work.mass_scratch,
                             work.queries.in_pool.rows, work.entries, shard.heads, layer == 0,
                             config_.layers[layer].attention.window});
}

void ForwardPass::LoadChunks(const Rank& rank, int layer, KvLayer kv) const {
  const auto& [device, shard, work, index] = rank;
  if (work.reused.chunk_count == 0) return;
  work.reused.layer = layer;
  device.Run(MeanResidualsOp{work.reused, work.qkv.data, work.samples, work.offsets});
  const FitBatch fit = layer < kFirstDriftingLayer ? FitBatch{} : work.fit;
  if (fit.group_count > 0) device.Run(SampleResidualsOp{work.reused, fit, work.qkv.data});
  device.Run(LoadChunksOp{work.reused, work.offsets, work.weights, work.reused_positions,
                          work.reused_slots, shard.layers[layer].rope, kv, fit});
}

void ForwardPass::KeepLogitRows(const Rank& rank) const {
  const auto& [device, shard, work, index] = rank;
  device.Run(
      GatherOp{BytesOf<const float>(work.hidden), work.logit_rows, BytesOf(work.logit_hidden)});
  device.Run(GatherOp{BytesOf<const Bf16>(work.qkv), work.logit_rows, BytesOf(work.logit_qkv)});
  if (work.gates.columns > 0)
    device.Run(
        GatherOp{BytesOf<const Bf16>(work.gates), work.logit_rows, BytesOf(work.logit_gates)});
  work.gates = work.logit_gates;
  work.hidden = work.logit_hidden;
  work.qkv = work.logit_qkv;
  work.normed.rows = work.attended.rows = work.hidden.rows;
  work.queries = work.logit_queries;
}

void ForwardPass::Attend(const Rank& rank, int layer, KvLayer kv) const {
  const auto& [device, shard, work, index] = rank;
  QueueAttend(model_, index, work, layer, kv);
  if (config_.layers[layer].attention.is_gated) {
    device.Run(GateOp{
        {work.attended.data, work.attended.rows * shard.heads.query_heads, shard.heads.head_dim},
        work.gates.data});
  }
  shard.layers[layer].output.Queue(device, work.attended, work.normed);
}

void ForwardPass::FeedForward(const Rank& rank, int layer) const {
  const auto& [device, shard, work, index] = rank;
  const LayerWeights& weights = shard.layers[layer];
  const FeedForwardSpec& spec = config_.layers[layer].feed_forward;
  AddAndNormalize(rank, weights.output_norm, weights.feed_forward_norm);
  Routes routes = work.routes;
  routes.experts = spec.experts;
  routes.chosen = spec.chosen;
  // With routes, `out` has a row for each place.
  const auto expand = [&](const Linear& gate_up, const Linear& down, int width,
                          MatrixView<const Bf16> in, MatrixView<Bf16> out, const Routes& by) {
    const MatrixView<Bf16> both{rank.work.gate_up, out.rows, 2 * width};
    const MatrixView<Bf16> activated{rank.work.activated, out.rows, width};
    gate_up.Queue(rank.device, in, both, by, /*gathers=*/by.experts > 0);
    rank.device.Run(ActivateOp{both, activated, spec.activation});
    down.Queue(rank.device, activated, out, by);
  };
  for (int first = 0; first < work.normed.rows; first += work.slice_rows) {
    const MatrixView<Bf16> normed =
        work.normed.Rows(first, std::min(work.slice_rows, work.normed.rows - first));
    if (spec.experts == 0) {
      expand(weights.gate_up, weights.down, weights.feed_forward_width, normed, normed, {});
      continue;
    }
    const bool shares = spec.shared_width > 0;
    const MatrixView<float> logits{work.expert_logits, normed.rows,
                                   spec.experts + (shares ? 1 : 0)};
    const MatrixView<Bf16> outputs{work.expert_outputs, normed.rows * spec.chosen, config_.width};
    const MatrixView<Bf16> shared{shares ? work.shared_outputs : nullptr, normed.rows,
                                  config_.width};
    weights.router.Queue(device, normed, logits);
    device.Run(RouteOp{logits, routes, spec.among_chosen});
    expand(weights.gate_up, weights.down, weights.feed_forward_width, normed, outputs, routes);
    if (shares)
      expand(weights.shared_gate_up, weights.shared_down, weights.shared_width, normed, shared, {});
    device.Run(CombineOp{routes, outputs, normed, shared, logits});
  }
}

void ForwardPass::ProjectLogits(const Rank& rank) const {
  AddAndNormalize(rank, rank.shard.layers.back().down_norm, rank.shard.final_norm);
  rank.shard.head.Queue(rank.device, rank.work.normed, rank.work.logits);
  if (rank.work.draw.logits.rows > 0) rank.device.Run(rank.work.draw);
}

void ForwardPass::SumOutputs() {
  if (backend_.ranks() == 1) return;
  std::vector<NumberView> outputs;
  OnEachRank([&](const Rank& rank) { outputs.emplace_back(rank.work.normed); });
  backend_.AllReduce(outputs);
}

void ForwardPass::SumOverRanks(float* Workspace::* array, int count) {
  if (backend_.ranks() == 1) return;
  std::vector<NumberView> arrays;
  OnEachRank([&](const Rank& rank) {
    arrays.emplace_back(MatrixView<float>{rank.work.*array, 1, count});
  });
  backend_.AllReduce(arrays);
}

// One rank ranks the sum over all heads, so that every rank gets the same probes.
void ForwardPass::MeasureDivergence(int layer) {
  OnEachRank([&](const Rank& rank) {
    rank.work.reused.layer = layer;
    rank.device.Run(DivergenceOp{rank.work.reused, rank.work.qkv.data, rank.work.squares});
  });
  const Workspace& work = workspaces_[0];
  SumOverRanks(&Workspace::squares, kSides * work.reused.tokens);
  backend_.device(0).Run(RankTokensOp{work.reused, work.squares, work.ranks});
}

absl::Status ForwardPass::ReadLogits(std::span<Sequence* const> batch) {
  const DrawOp& draw = workspaces_[0].draw;
  std::vector<Drawn> drawn(draw.logits.rows);
  RETURN_IF_ERROR(backend_.device(0).Copy(drawn.data(), draw.out, drawn.size() * sizeof(Drawn)));
  int first_row = 0;
  for (Sequence* sequence : batch) {
    std::vector<int32_t> rows(sequence->logit_rows);
    std::iota(rows.begin(), rows.end(), first_row);
    first_row += rows.size();
    if (const std::optional<DrawRule>& rule = sequence->draw) {
      sequence->drawn = drawn[rows[0]].token;
      if (!rule->keeps_logits && rule->Admits(drawn[rows[0]])) rows.clear();
    }
    sequence->logits.resize(rows.size() * config_.vocabulary);
    for (int rank = 0; rank < backend_.ranks() && !rows.empty(); ++rank) {
      const Shard& shard = model_.shard(rank);
      RETURN_IF_ERROR(backend_.device(rank).ReadRows(
          {.scattered = reinterpret_cast<std::byte*>(workspaces_[rank].logits.data),
           .scattered_stride = shard.logits * sizeof(float),
           .slots = rows,
           .packed = reinterpret_cast<std::byte*>(sequence->logits.data() + shard.first_logit),
           .packed_stride = config_.vocabulary * sizeof(float),
           .row_bytes = shard.logits * sizeof(float)}));
    }
    const Scales& scales = config_.scales;
    if (scales.logits == 1 && scales.logit_cap == 0) continue;
    for (float& logit : sequence->logits) {
      logit *= scales.logits;
      if (scales.logit_cap > 0) logit = scales.logit_cap * std::tanh(logit / scales.logit_cap);
    }
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::ReadAttention(std::span<Sequence* const> batch) {
  std::vector<float> mass(workspaces_[0].entries);
  RETURN_IF_ERROR(
      backend_.device(0).Copy(mass.data(), workspaces_[0].mass, mass.size() * sizeof(float)));
  auto entries = mass.begin();
  for (Sequence* sequence : batch) {
    for (ReusedChunk& reuse : sequence->reused) {
      const auto first = entries + reuse.first_entry;
      reuse.attention.assign(first, first + reuse.chunk->tokens());
    }
    entries += sequence->slots.size();
  }
  return absl::OkStatus();
}

absl::Status ForwardPass::ReadDivergence(std::span<Sequence* const> batch) {
  const Workspace& work = workspaces_[0];
  std::vector<float> squares(kSides * work.reused.tokens);
  std::vector<int32_t> ranks(squares.size());
  Device& device = backend_.device(0);
  RETURN_IF_ERROR(device.Copy(squares.data(), work.squares, squares.size() * sizeof(float)));
  RETURN_IF_ERROR(device.Copy(ranks.data(), work.ranks, ranks.size() * sizeof(int32_t)));
  const int copies = config_.kv().Copies(backend_.ranks());
  size_t next = 0;
  for (int side = 0; side < kSides; ++side) {
    for (Sequence* sequence : batch) {
      for (ReusedChunk& reuse : sequence->reused) {
        for (int i = 0; i < reuse.chunk->tokens(); ++i, ++next) {
          reuse.divergence[side].push_back(std::sqrt(squares[next] / copies));
          reuse.ranks[side].push_back(ranks[next]);
        }
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
