// The index tables of one forward pass over a ragged batch. A "row" is one computed token; the
// rows of all sequences stand one after another. No tensors here.
#pragma once

#include <span>
#include <vector>

#include "core/model/sequence.h"

namespace memshift {

// The queries of one AttendOp.
struct QueryTable {
  std::vector<int32_t> visible;
  std::vector<AttentionTile> tiles;
};

// The rows that attend in one layer.
struct AttendingRows {
  QueryTable in_pool;
  QueryTable expanded;  // in its place, if the pass expands its pages
  std::vector<ScanningRow> scanning;
};

// The chunks of one ChunkBatch.
struct ChunkTable {
  std::vector<const Chunk*> chunks;
  std::vector<ChunkUse> uses;   // without `data`, which differs by rank
  std::vector<int32_t> rows;    // per token
  std::vector<int32_t> owners;  // per token
};

// The rows that one sequence's Watch takes.
struct WatchedRows {
  Sequence* sequence;
  int first_row;
  int rows;
  int first_slot;
};

struct PassTables {
  PassTables(std::span<Sequence* const> batch, int tile_rows);

  // Per row.
  std::vector<int32_t> tokens;
  std::vector<int32_t> positions;
  std::vector<int32_t> row_slots;
  std::vector<int32_t> first_slots;  // where the row's slot map starts
  AttendingRows queries;

  // Past the last layer's KV, only the rows that need logits go on.
  std::vector<int32_t> logit_rows;
  AttendingRows logit_queries;
  std::vector<DrawRow> draws;  // for each of them, or empty if no sequence draws

  ChunkTable captured;
  ChunkTable reused;
  std::vector<int32_t> samples;
  // Per reused token.
  std::vector<float> weights;
  std::vector<int32_t> reused_positions;
  std::vector<int32_t> reused_slots;
  std::vector<int32_t> token_groups;

  std::vector<FitGroup> groups;
  std::vector<int32_t> group_samples;

  std::vector<WatchedRows> watched;

  std::vector<PageUse> pages;
  int most_pages = 0;  // that one row scans
  // If any sequence reads all of its paged rows, every sequence attends to a copy of its rows.
  std::vector<int32_t> expanded_sources;  // as in ExpandRowsOp
  std::vector<int32_t> expanded_slots;    // from 0

  std::vector<RecurrentSpan> spans;
  std::vector<int32_t> state_slots;

  std::vector<int32_t> slots;  // every sequence's slot map
  bool decodes = true;         // whether every sequence does

 private:
  void AddPages(const Sequence& sequence, int first_row);
  void AddExpanded(const Sequence& sequence, int tile_rows);
  void AddReused(const Sequence& sequence, const ReusedChunk& reuse, int first_row);
  void AddSpan(const StateUse& state, int first_row, int end_row);
  void AddRegression(const Regression& regression, int first_token);
};

}  // namespace memshift
