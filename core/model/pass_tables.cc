#include "core/model/pass_tables.h"

#include <algorithm>
#include <numeric>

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

bool HasPages(const Sequence& sequence) {
  return sequence.paged != nullptr && !sequence.paged->rows.empty();
}

bool ReadsAllPages(const Sequence* sequence) { return HasPages(*sequence) && !sequence->scans; }

}  // namespace

PassTables::PassTables(std::span<Sequence* const> batch, int tile_rows) {
  const bool expands = std::ranges::any_of(batch, ReadsAllPages);
  const bool any_draws = std::ranges::any_of(
      batch, [](const Sequence* sequence) { return sequence->draw.has_value(); });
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
    AddQueries(computed, slots.size(), tile_rows, queries.in_pool);
    AddQueries(computed.last(sequence->logit_rows), slots.size(), tile_rows, logit_queries.in_pool);
    if (expands) AddExpanded(*sequence, tile_rows);
    if (HasPages(*sequence)) AddPages(*sequence, first_row);
    for (int row = end_row - sequence->logit_rows; row < end_row; ++row) logit_rows.push_back(row);
    if (any_draws) draws.resize(logit_rows.size(), sequence->draw.value_or(DrawRule()).row);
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
  expanded_slots.resize(expanded_sources.size());
  std::iota(expanded_slots.begin(), expanded_slots.end(), 0);
}

// Before the sequence's pages and logit rows are added.
void PassTables::AddExpanded(const Sequence& sequence, int tile_rows) {
  const int first_slot = expanded_sources.size();
  std::span<const PagedRows::Row> paged;
  if (ReadsAllPages(&sequence)) paged = sequence.paged->rows;
  std::vector<ComputedToken> computed = sequence.computed;
  auto next = computed.begin();
  for (int entry = 0; next != computed.end(); ++entry) {
    for (; !paged.empty() && paged.front().entries_before <= entry; paged = paged.subspan(1))
      expanded_sources.push_back(
          ~static_cast<int32_t>(pages.size() * kPageTokens + paged[0].place));
    if (next->entry == entry) (next++)->entry = expanded_sources.size() - first_slot;
    expanded_sources.push_back(sequence.slots[entry]);
  }
  AddQueries(computed, first_slot, tile_rows, queries.expanded);
  AddQueries(std::span(computed).last(sequence.logit_rows), first_slot, tile_rows,
             logit_queries.expanded);
}

// Before its logit rows are added.
void PassTables::AddPages(const Sequence& sequence, int first_row) {
  const PagedRows& paged = *sequence.paged;
  const int32_t first_page = pages.size();
  const int32_t count = paged.pages.size();
  for (const PageRows::Handle& page : paged.pages) pages.push_back({page->data(), 0});
  for (const PagedRows::Row& row : paged.rows)
    pages[first_page + row.place / kPageTokens].tokens |= uint64_t{1} << row.place % kPageTokens;
  if (!sequence.scans) return;
  MEMSHIFT_CHECK(paged.rows.back().entries_before <= sequence.computed.front().entry);
  most_pages = std::max(most_pages, count);
  const int32_t silent = sequence.computed.size() - sequence.logit_rows;
  for (int32_t i = 0; i < sequence.computed.size(); ++i) {
    ScanningRow row{first_row + i, first_page, count,
                    static_cast<int32_t>(queries.scanning.size())};
    queries.scanning.push_back(row);
    row.row = logit_rows.size() + i - silent;
    if (i >= silent) logit_queries.scanning.push_back(row);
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
