#include "core/model/forward.h"

#include <cmath>
#include <numeric>

#include "core/model/watch.h"

namespace memshift {

absl::Status ForwardPass::Run(KvPool& pool, std::span<Sequence* const> batch,
                              const PassOptions& options) {
  const PassTables tables(batch, backend_.device(0).AttentionTileRows(model_.shard(0).heads));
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
      rank.device.Run(EmbedOp{As<Bf16>(rank.shard.embeddings), rank.work.tokens, rank.work.hidden,
                              rank.work.queries.rows, config_.width});
    });
  }
  const bool scouting = kind == PassKind::kScout;
  const bool last = layer + 1 == config_.layers;
  FitRegressions(layer);
  OnEachRank([&](const Rank& rank) {
    ProjectKv(rank, layer, pool.Layer(rank.index, layer), kind);
    if (!scouting) LoadChunks(rank, layer, pool.Layer(rank.index, layer));
    QueueWatch(model_, rank.index, rank.work, watched, layer, pool.Layer(rank.index, layer));
  });
  if (scouting && (layer == kFirstDriftingLayer || last)) {
    MeasureDivergence(layer);
    return false;
  }
  if (kind == PassKind::kAttention) {
    OnEachRank(
        [&](const Rank& rank) { MeasureAttention(rank, layer, pool.Layer(rank.index, layer)); });
    if (last) {
      SumOverRanks(&Workspace::mass, workspaces_[0].entries);
      return false;
    }
  }
  backend_.Mark(layer);
  if (last) {
    if (workspaces_[0].logit_queries.rows == 0) return false;
    OnEachRank([&](const Rank& rank) { KeepLogitRows(rank); });
  }
  OnEachRank([&](const Rank& rank) { Attend(rank, layer, pool.Layer(rank.index, layer)); });
  SumOutputs();
  OnEachRank([&](const Rank& rank) { FeedForward(rank, layer); });
  SumOutputs();
  if (last) OnEachRank([&](const Rank& rank) { ProjectLogits(rank); });
  return !last;
}

void ForwardPass::ProjectKv(const Rank& rank, int layer, KvLayer kv, PassKind kind) const {
  const auto& [device, shard, work, index] = rank;
  const LayerWeights& weights = shard.layers[layer];
  const int rows = work.queries.rows;
  device.Run(AddNormOp{work.hidden, layer == 0 ? nullptr : work.normed,
                       As<Bf16>(weights.attention_norm), work.normed, rows, config_.width,
                       config_.norm_epsilon});
  const bool adapted = kind == PassKind::kEncoding && weights.adapted_qkv != nullptr;
  device.Run(
      MatMulOp{(adapted ? weights.adapted_qkv : weights.qkv).get(), work.normed, work.qkv, rows});
  if (config_.head_norm) {
    device.Run(NormalizeHeadsOp{work.qkv, As<Bf16>(weights.query_norm), As<Bf16>(weights.key_norm),
                                rows, shard.heads, config_.norm_epsilon});
  }
  device.Run(RotateAndStoreOp{work.qkv, work.positions, work.row_slots, As<float>(shard.rope), kv,
                              rows, shard.heads});
  work.captured.layer = layer;
  if (work.captured.chunk_count > 0) device.Run(EncodeChunksOp{work.captured, work.qkv});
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
  SumOverRanks(&Workspace::dots, static_cast<size_t>(any.reused.tokens) * kDotColumns);
  OnEachRank([&](const Rank& rank) {
    const Workspace& work = rank.work;
    rank.device.Run(
        SolveOp{work.reused, work.fit, work.reused_positions, work.dots, work.solve_scratch});
  });
}

void ForwardPass::MeasureAttention(const Rank& rank, int layer, KvLayer kv) const {
  const auto& [device, shard, work, index] = rank;
  device.Run(AttentionMassOp{work.qkv, work.queries.visible, work.first_slots, work.slots,
                             kv.sides[kKey], work.mass, work.mass_scratch, work.queries.rows,
                             work.entries, shard.heads, layer == 0});
}

void ForwardPass::LoadChunks(const Rank& rank, int layer, KvLayer kv) const {
  const auto& [device, shard, work, index] = rank;
  if (work.reused.chunk_count == 0) return;
  work.reused.layer = layer;
  device.Run(MeanResidualsOp{work.reused, work.qkv, work.samples, work.offsets});
  const FitBatch fit = layer < kFirstDriftingLayer ? FitBatch{} : work.fit;
  if (fit.group_count > 0) device.Run(SampleResidualsOp{work.reused, fit, work.qkv});
  device.Run(LoadChunksOp{work.reused, work.offsets, work.weights, work.reused_positions,
                          work.reused_slots, As<float>(shard.rope), kv, fit});
}

void ForwardPass::KeepLogitRows(const Rank& rank) const {
  const auto& [device, shard, work, index] = rank;
  const int rows = work.logit_queries.rows;
  device.Run(GatherOp{work.hidden, work.logit_rows, work.logit_hidden, rows,
                      config_.width * int{sizeof(float)}});
  device.Run(GatherOp{work.qkv, work.logit_rows, work.logit_qkv, rows,
                      shard.heads.qkv_width() * int{sizeof(Bf16)}});
  work.hidden = work.logit_hidden;
  work.qkv = work.logit_qkv;
  work.queries = work.logit_queries;
}

void ForwardPass::Attend(const Rank& rank, int layer, KvLayer kv) const {
  const auto& [device, shard, work, index] = rank;
  device.Run(AttendOp{work.qkv, work.queries.visible, work.slots, work.queries.tiles, kv,
                      work.attended, work.queries.rows, work.queries.tile_count, shard.heads,
                      work.decodes});
  device.Run(
      MatMulOp{shard.layers[layer].output.get(), work.attended, work.normed, work.queries.rows});
}

void ForwardPass::FeedForward(const Rank& rank, int layer) const {
  const auto& [device, shard, work, index] = rank;
  const LayerWeights& weights = shard.layers[layer];
  device.Run(AddNormOp{work.hidden, work.normed, As<Bf16>(weights.feed_forward_norm), work.normed,
                       work.queries.rows, config_.width, config_.norm_epsilon});
  const int slice = backend_.traits().feed_forward_rows;
  for (int first = 0; first < work.queries.rows; first += slice) {
    const int rows = std::min(slice, work.queries.rows - first);
    Bf16* normed = work.normed + int64_t{first} * config_.width;
    device.Run(MatMulOp{weights.gate_up.get(), normed, work.gate_up, rows});
    device.Run(SwiGluOp{work.gate_up, work.activated, rows, shard.feed_forward_width});
    device.Run(MatMulOp{weights.down.get(), work.activated, normed, rows});
  }
}

void ForwardPass::ProjectLogits(const Rank& rank) const {
  const auto& [device, shard, work, index] = rank;
  device.Run(AddNormOp{work.hidden, work.normed, As<Bf16>(shard.final_norm), work.normed,
                       work.queries.rows, config_.width, config_.norm_epsilon});
  device.Run(MatMulOp{shard.head.get(), work.normed, work.logits, work.queries.rows});
}

void ForwardPass::SumOutputs() {
  if (backend_.ranks() == 1) return;
  std::vector<void*> outputs;
  OnEachRank([&](const Rank& rank) { outputs.push_back(rank.work.normed); });
  backend_.AllReduce(outputs, static_cast<size_t>(workspaces_[0].queries.rows) * config_.width,
                     DataType::kBf16);
}

void ForwardPass::SumOverRanks(float* Workspace::* array, size_t count) {
  if (backend_.ranks() == 1) return;
  std::vector<void*> arrays;
  OnEachRank([&](const Rank& rank) { arrays.push_back(rank.work.*array); });
  backend_.AllReduce(arrays, count, DataType::kFloat);
}

// One rank ranks the sum over all heads, so that every rank gets the same probes.
void ForwardPass::MeasureDivergence(int layer) {
  OnEachRank([&](const Rank& rank) {
    rank.work.reused.layer = layer;
    rank.device.Run(DivergenceOp{rank.work.reused, rank.work.qkv, rank.work.squares});
  });
  const Workspace& work = workspaces_[0];
  SumOverRanks(&Workspace::squares, kSides * work.reused.tokens);
  backend_.device(0).Run(RankTokensOp{work.reused, work.squares, work.ranks});
}

absl::Status ForwardPass::ReadLogits(std::span<Sequence* const> batch) {
  int first_row = 0;
  for (Sequence* sequence : batch) {
    std::vector<int32_t> rows(sequence->logit_rows);
    std::iota(rows.begin(), rows.end(), first_row);
    first_row += rows.size();
    sequence->logits.resize(rows.size() * config_.vocabulary);
    for (int rank = 0; rank < backend_.ranks() && !rows.empty(); ++rank) {
      const Shard& shard = model_.shard(rank);
      RETURN_IF_ERROR(backend_.device(rank).ReadRows(
          {.scattered = reinterpret_cast<std::byte*>(workspaces_[rank].logits),
           .scattered_stride = shard.logits * sizeof(float),
           .slots = rows,
           .packed = reinterpret_cast<std::byte*>(sequence->logits.data() + shard.first_logit),
           .packed_stride = config_.vocabulary * sizeof(float),
           .row_bytes = shard.logits * sizeof(float)}));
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
