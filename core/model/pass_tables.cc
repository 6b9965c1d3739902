#include "core/model/pass_tables.h"

#include <algorithm>

namespace memshift {
namespace {

void AddQueries(std::span<const ComputedToken> tokens, int first_slot, int tile_rows,
                QueryTable& table) {
  const int count = tokens.size();
  for (int i = 0; i < count; ++i) {
    if (i % tile_rows == 0) {
      table.tiles.push_back(
          {static_cast<int32_t>(table.visible.size()), std::min(tile_rows, count - i), first_slot});
    }
    table.visible.push_back(tokens[i].entry + 1);
  }
}

// Adds a chunk none of whose tokens is computed yet.
ChunkUse& AddChunk(const Chunk& chunk, ChunkTable& table) {
  table.chunks.push_back(&chunk);
  table.uses.push_back({.tokens = chunk.tokens(),
                        .first_token = static_cast<int32_t>(table.rows.size()),
                        .codec = chunk.codec()});
  table.rows.resize(table.rows.size() + chunk.tokens(), -1);
  table.owners.resize(table.rows.size(), table.uses.size() - 1);
  return table.uses.back();
}

}  // namespace

PassTables::PassTables(std::span<Sequence* const> batch, int tile_rows) {
  for (Sequence* sequence : batch) {
    const std::span computed(sequence->computed);
    MEMSHIFT_CHECK(!computed.empty() && computed.back().entry < sequence->slots.size());
    const int first_row = tokens.size();
    for (const ComputedToken& token : computed) {
      tokens.push_back(token.token);
      positions.push_back(sequence->TruePosition(token.position));
      row_slots.push_back(sequence->slots[token.entry]);
    }
    const int end_row = tokens.size();
    first_slots.resize(end_row, slots.size());
    AddQueries(computed, slots.size(), tile_rows, queries);
    AddQueries(computed.last(sequence->logit_rows), slots.size(), tile_rows, logit_queries);
    for (int row = end_row - sequence->logit_rows; row < end_row; ++row) logit_rows.push_back(row);
    if (const int rows = std::min<int>(sequence->watch.rows, computed.size()); rows > 0) {
      watched.push_back({sequence, end_row - rows, rows, static_cast<int>(slots.size())});
    }
    if (sequence->capture != nullptr) {
      const ChunkUse& use = AddChunk(*sequence->capture, captured);
      for (int i = 0; i < use.tokens; ++i) {
        captured.rows[use.first_token + i] = end_row - use.tokens + i;
      }
    }
    if (!sequence->state.writes.empty()) AddSpan(sequence->state, first_row, end_row);
    const int first_token = reused.rows.size();
    for (const ReusedChunk& reuse : sequence->reused) AddReused(*sequence, reuse, first_row);
    token_groups.resize(reused.rows.size(), -1);
    for (const Regression& regression : sequence->regressions)
      AddRegression(regression, first_token);
    slots.insert(slots.end(), sequence->slots.begin(), sequence->slots.end());
    decodes &= sequence->decodes;
  }
}

void PassTables::AddSpan(const StateUse& state, int first_row, int end_row) {
  const auto add = [this](std::span<const int32_t> rows) -> int32_t {
    state_slots.insert(state_slots.end(), rows.begin(), rows.end());
    return rows.empty() ? RecurrentSpan::kZeros : state_slots.size() - rows.size();
  };
  MEMSHIFT_CHECK(state.writes.size() <= RecurrentSpan::kMostWrites);
  RecurrentSpan span{first_row, end_row, add(state.from)};
  for (const auto& [after, rows] : state.writes)
    span.writes[span.write_count++] = {static_cast<int32_t>(first_row + after), add(rows)};
  spans.push_back(span);
}

void PassTables::AddRegression(const Regression& regression, int first_token) {
  const int count = regression.samples.size();
  MEMSHIFT_CHECK(count >= 1 && count <= kMostSamples);
  const FitGroup group{first_token + regression.first_token,
                       regression.tokens,
                       static_cast<int32_t>(group_samples.size()),
                       count,
                       regression.feature_layer,
                       regression.kernel};
  std::fill_n(token_groups.begin() + group.first_token, group.tokens, groups.size());
  for (const int32_t sample : regression.samples) {
    MEMSHIFT_CHECK(reused.rows[first_token + sample] >= 0 &&
                   token_groups[first_token + sample] == groups.size());
    group_samples.push_back(first_token + sample);
  }
  groups.push_back(group);
}

void PassTables::AddReused(const Sequence& sequence, const ReusedChunk& reuse, int first_row) {
  ChunkUse& use = AddChunk(*reuse.chunk, reused);
  use.first_layer = reuse.first_layer;
  const auto& computed = sequence.computed;
  for (auto token =
           std::ranges::lower_bound(computed, reuse.first_entry, {}, &ComputedToken::entry);
       token != computed.end() && token->entry < reuse.first_entry + use.tokens; ++token) {
    reused.rows[use.first_token + token->entry - reuse.first_entry] =
        first_row + (token - computed.begin());
  }
  for (int side = 0; side < kSides; ++side) {
    use.first_sample[side] = samples.size();
    use.samples[side] = reuse.samples[side].size();
    for (const int32_t sample : reuse.samples[side]) {
      MEMSHIFT_CHECK(reused.rows[use.first_token + sample] >= 0);
      samples.push_back(sample);
    }
  }
  weights.insert(weights.end(), reuse.weights.begin(), reuse.weights.end());
  weights.resize(reused.rows.size() * kSides, 1.0F);
  for (int i = 0; i < use.tokens; ++i) {
    reused_positions.push_back(sequence.TruePosition(reuse.first_position + i));
    reused_slots.push_back(sequence.slots[reuse.first_entry + i]);
  }
}

}  // namespace memshift
