#include "core/model/workspace.h"

#include <algorithm>

namespace memshift {
namespace {

constexpr size_t kAlignment = 256;
// Each expert gets only some of them, and a GPU takes the square of their number to sort them.
constexpr int kExpertSliceRows = 1024;

}  // namespace

absl::Status Workspace::Prepare(const Model& model, int rank, const PassTables& tables) {
  Device& device = model.backend().device(rank);
  Lay(model, rank, tables);
  if (used_ > capacity_) {
    block_.reset();
    capacity_ = 0;
    const size_t bytes = used_ + used_ / 8;  // A decode's slot map grows at every step.
    ASSIGN_OR_RETURN(block_, device.Allocate(bytes));
    capacity_ = bytes;
    Lay(model, rank, tables);
  }
  return device.Copy(block_.get() + tables_start_, staged_.data(), staged_.size());
}

void Workspace::Lay(const Model& model, int rank, const PassTables& tables) {
  const Shard& shard = model.shard(rank);
  const size_t width = model.config().width;
  const size_t rows = tables.tokens.size();
  const size_t last_rows = tables.logit_rows.size();
  used_ = 0;
  Reserve(hidden, rows, width);
  Reserve(normed, rows, width);
  Reserve(qkv, rows, shard.heads.qkv_width());
  Reserve(attended, rows, shard.heads.query_width());
  Reserve(log2_sums, rows * shard.heads.query_heads);
  const int gate_width = model.config().family->gates_attention ? shard.heads.query_width() : 0;
  Reserve(gates, rows, gate_width);
  Reserve(logit_gates, last_rows, gate_width);
  if (model.config().is_hybrid()) LayRecurrent(shard.recurrent, rows);
  LayFeedForward(model, rank, rows);
  Reserve(logit_hidden, last_rows, width);
  Reserve(logit_qkv, last_rows, shard.heads.qkv_width());
  Reserve(logits, last_rows, shard.logits);
  draw.logits = logits.Rows(0, tables.draws.size());
  Reserve(draw.scratch, tables.draws.size() * DrawOp::kColumns);
  Reserve(draw.out, tables.draws.size());
  Reserve(offsets, tables.reused.uses.size() * kSides * shard.heads.kv_width());
  Reserve(squares, kSides * tables.reused.rows.size());
  Reserve(ranks, kSides * tables.reused.rows.size());
  LayFit(tables, shard.heads.kv_width());
  LayPages(tables, shard.heads);
  // A decode measures nothing, so that its growing slot map moves nothing.
  const bool measures = !tables.reused.uses.empty() || !tables.watched.empty();
  Reserve(mass, measures ? tables.slots.size() : 0);
  Reserve(mass_scratch, measures ? rows * shard.heads.query_heads * 2 : 0);
  Reserve(mean_queries, tables.watched.size() * model.config().depth() * shard.heads.query_width());

  tables_start_ = used_;
  staged_.clear();
  Stage(tokens, tables.tokens);
  Stage(positions, tables.positions);
  Stage(row_slots, tables.row_slots);
  Stage(first_slots, tables.first_slots);
  Stage(queries, tables.queries);
  Stage(logit_rows, tables.logit_rows);
  Stage(logit_queries, tables.logit_queries);
  Stage(draw.rows, tables.draws);
  Stage(captured, tables.captured, rank, shard.heads);
  Stage(reused, tables.reused, rank, shard.heads);
  Stage(samples, tables.samples);
  Stage(weights, tables.weights);
  Stage(reused_positions, tables.reused_positions);
  Stage(reused_slots, tables.reused_slots);
  Stage(fit.groups, tables.groups);
  Stage(fit.token_groups, tables.token_groups);
  Stage(fit.samples, tables.group_samples);
  Stage(pages, tables.pages);
  Stage(expanded_sources, tables.expanded_sources);
  Stage(expanded_slots, tables.expanded_slots);
  Stage(fetched, std::vector<int32_t>(tables.queries.scanning.size() * shard.heads.query_heads));
  Stage(spans, tables.spans);
  span_count = tables.spans.size();
  Stage(state_slots, tables.state_slots);
  // Last, so that from one decode step to the next no address changes.
  Stage(slots, tables.slots);
  entries = tables.slots.size();
  decodes = tables.decodes;
}

void Workspace::LayFeedForward(const Model& model, int rank, int rows) {
  size_t inner = 0;  // for each row
  size_t chosen = 0;
  size_t experts = 0;
  size_t shared = 0;
  for (int layer = 0; layer < model.config().depth(); ++layer) {
    const FeedForwardSpec& spec = model.config().layers[layer].feed_forward;
    inner = std::max<size_t>(
        inner, model.shard(rank).layers[layer].feed_forward_width * std::max(spec.chosen, 1));
    shared = std::max<size_t>(shared, model.shard(rank).layers[layer].shared_width);
    inner = std::max(inner, shared);
    chosen = std::max<size_t>(chosen, spec.chosen);
    experts = std::max<size_t>(experts, spec.experts);
  }
  slice_rows =
      std::min(rows, experts > 0 ? kExpertSliceRows : model.backend().traits().feed_forward_rows);
  Reserve(gate_up, slice_rows * inner * 2);
  Reserve(activated, slice_rows * inner);
  Reserve(expert_outputs, slice_rows * chosen * model.config().width);
  Reserve(shared_outputs, shared > 0 ? slice_rows * model.config().width : 0);
  Reserve(expert_logits, slice_rows * (experts + 1));
  routes = {};
  for (int32_t** field : {&routes.choices, &routes.places, &routes.pairs})
    Reserve(*field, slice_rows * chosen);
  Reserve(routes.weights, slice_rows * chosen);
  Reserve(routes.starts, experts + 1);
}

void Workspace::LayRecurrent(const RecurrentShape& shape, int rows) {
  Reserve(mixed, rows, shape.mixed_width());
  Reserve(convolved, rows, shape.mixed_width());
  Reserve(rates, rows, 2 * shape.value_heads);
  Reserve(recurred, rows, shape.value_width());
  Reserve(recurred_gates, rows, shape.value_width());
}

void Workspace::LayPages(const PassTables& tables, const HeadShape& heads) {
  expanded_entries = tables.expanded_sources.size();
  for (Bf16*& side : expanded.sides)
    Reserve(side, tables.expanded_sources.size() * heads.kv_width());
  most_pages = tables.most_pages;
  const size_t scans = tables.queries.scanning.size() * heads.query_heads * most_pages;
  Reserve(page_weights, scans * kPageTokens);
  Reserve(page_sums, scans * heads.head_dim);
}

void Workspace::LayFit(const PassTables& tables, int kv_width) {
  const size_t groups = tables.groups.size();
  const size_t tokens = groups > 0 ? tables.token_groups.size() : 0;
  fit = {.group_count = static_cast<int>(groups),
         .sample_count = static_cast<int>(tables.group_samples.size())};
  refits = false;
  for (const FitGroup& group : tables.groups) {
    fit.most_samples = std::max(fit.most_samples, group.samples);
    refits |= group.feature_layer == FitGroup::kEachLayer;
  }
  Reserve(fit.coefficients, tokens * kMostSamples);
  Reserve(fit.residuals,
          tables.group_samples.size() * kSides * kv_width + FitBatch::kResidualPadding);
  Reserve(features, tokens * kSides * kv_width);
  Reserve(spreads, groups * kSides);
  Reserve(dots, tokens * kDotColumns);
  Reserve(solve_scratch, 2 * groups * kMostSamples * kMostSamples);
}

template <typename T>
void Workspace::Reserve(T*& field, size_t count) {
  field = used_ < capacity_ ? reinterpret_cast<T*>(block_.get() + used_) : nullptr;
  used_ += (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
}

template <typename T>
void Workspace::Reserve(MatrixView<T>& field, int rows, int columns) {
  field = {nullptr, rows, columns};
  Reserve(field.data, static_cast<size_t>(rows) * columns);
}

template <typename T>
void Workspace::Stage(T*& field, const std::vector<std::remove_const_t<T>>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  staged_.resize(used_ - tables_start_);
  staged_.insert(staged_.end(), bytes.begin(), bytes.end());
  Reserve(field, values.size());
}

void Workspace::Stage(Queries& field, const QueryTable& table) {
  Stage(field.visible, table.visible);
  Stage(field.tiles, table.tiles);
  field.tile_count = table.tiles.size();
  field.rows = table.visible.size();
}

void Workspace::Stage(Attending& field, const AttendingRows& rows) {
  Stage(field.in_pool, rows.in_pool);
  Stage(field.expanded, rows.expanded);
  Stage(field.scanning, rows.scanning);
  field.scanning_count = rows.scanning.size();
}

void Workspace::Stage(ChunkBatch& field, const ChunkTable& table, int rank,
                      const HeadShape& heads) {
  std::vector<ChunkUse> uses = table.uses;
  for (size_t i = 0; i < uses.size(); ++i) uses[i].data = table.chunks[i]->data(rank);
  field = {.chunk_count = static_cast<int>(uses.size()),
           .tokens = static_cast<int>(table.rows.size()),
           .shape = heads};
  Stage(field.chunks, uses);
  Stage(field.rows, table.rows);
  Stage(field.owners, table.owners);
}

}  // namespace memshift
