#pragma once

#include <vector>

#include "core/model/model.h"
#include "core/model/pass_tables.h"

namespace memshift {

// One rank's device memory for a pass: the tables and the activations, in one block that is kept
// from pass to pass. The layer loop therefore allocates and uploads nothing.
class Workspace {
 public:
  struct Queries {
    const int32_t* visible;
    const AttentionTile* tiles;
    int tile_count;
    int rows;
  };
  struct Attending {
    Queries in_pool;
    Queries expanded;
    const ScanningRow* scanning;
    int scanning_count;
  };

  // Sets every field below, and uploads the tables in one copy.
  absl::Status Prepare(const Model& model, int rank, const PassTables& tables);

  // As in PassTables.
  const int32_t* tokens;
  const int32_t* positions;
  const int32_t* row_slots;
  const int32_t* first_slots;
  Attending queries;
  const int32_t* logit_rows;
  Attending logit_queries;
  ChunkBatch captured;
  ChunkBatch reused;
  const int32_t* samples;
  const float* weights;
  const int32_t* reused_positions;
  const int32_t* reused_slots;
  FitBatch fit;
  bool refits;  // whether a group takes its features from each layer
  const PageUse* pages;
  int most_pages;
  const int32_t* expanded_sources;
  const int32_t* expanded_slots;
  int expanded_entries;
  const RecurrentSpan* spans;
  int span_count;
  const int32_t* state_slots;
  const int32_t* slots;
  int entries;  // of `slots`
  bool decodes;

  MatrixView<float> hidden;        // [rows, width]
  MatrixView<Bf16> normed;         // [rows, width]: a block's input, and then its output
  MatrixView<Bf16> qkv;            // [rows, qkv width]
  MatrixView<Bf16> attended;       // [rows, query width]
  MatrixView<float> logit_hidden;  // [logit rows, width]
  MatrixView<Bf16> logit_qkv;      // [logit rows, qkv width]
  MatrixView<float> logits;        // [logit rows, the rank's logits]
  float* offsets;                  // [reused chunks, 2, kv width]
  float* squares;                  // [2, reused tokens]
  int32_t* ranks;                  // [2, reused tokens]
  MatrixView<Bf16> gates;          // [rows, query width] in a gated model
  MatrixView<Bf16> logit_gates;    // [logit rows, the same]
  DrawOp draw;                     // with no rows of logits unless the pass draws
  // Of a recurrent layer, as in RecurOp.
  MatrixView<Bf16> mixed;
  MatrixView<float> convolved;
  MatrixView<float> rates;
  MatrixView<Bf16> recurred;
  MatrixView<Bf16> recurred_gates;
  // The feed-forward block takes so many rows at a time. These have room for any layer's.
  int slice_rows;
  Bf16* gate_up;
  Bf16* activated;
  Bf16* expert_outputs;
  Bf16* shared_outputs;
  float* expert_logits;
  Routes routes;
  // As in the operations that take them.
  float* log2_sums;
  KvLayer expanded;
  int32_t* fetched;  // zeros at first
  float* page_weights;
  float* page_sums;
  float* features;
  float* spreads;
  float* dots;
  float* solve_scratch;
  float* mass;
  float* mass_scratch;
  float* mean_queries;  // [watched sequences, layers, query width]

 private:
  void LayFeedForward(const Model& model, int rank, int rows);
  void LayRecurrent(const RecurrentShape& shape, int rows);
  void LayPages(const PassTables& tables, const HeadShape& heads);
  void LayFit(const PassTables& tables, int kv_width);
  void Lay(const Model& model, int rank, const PassTables& tables);
  template <typename T>
  void Reserve(T*& field, size_t count);
  template <typename T>
  void Reserve(MatrixView<T>& field, int rows, int columns);
  template <typename T>
  void Stage(T*& field, const std::vector<std::remove_const_t<T>>& values);
  void Stage(Queries& field, const QueryTable& table);
  void Stage(Attending& field, const AttendingRows& rows);
  void Stage(ChunkBatch& field, const ChunkTable& table, int rank, const HeadShape& heads);

  Buffer block_;
  size_t capacity_ = 0;
  size_t used_ = 0;
  size_t tables_start_ = 0;
  std::vector<std::byte> staged_;
};

}  // namespace memshift
