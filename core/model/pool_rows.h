// Device work on pool rows outside a forward pass. Call these from a scheduler's task.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/kv/chunk.h"
#include "core/kv/pool.h"
#include "core/model/model.h"

namespace memshift {

// Some tokens' rows, and the positions that their keys are rotated to.
struct PlacedRows {
  std::vector<int32_t> slots;
  std::vector<int32_t> positions;

  void Add(int32_t slot, int32_t position) {
    slots.push_back(slot);
    positions.push_back(position);
  }
};

// A bf16 chunk of the rows, of which there is at least one.
absl::StatusOr<std::shared_ptr<const Chunk>> SaveRows(const Model& model, const KvPool& pool,
                                                      const PlacedRows& rows);

// `rows` has an entry for each of the chunk's tokens.
absl::Status LoadRows(const Model& model, KvPool& pool, const Chunk& chunk, const PlacedRows& rows);

// For each slot, the sum over layers and heads of softmax(query . key / sqrt(head_dim)).
//   queries: [layers, query heads, head_dim], after RoPE
absl::StatusOr<std::vector<float>> AttentionTo(const Model& model, const KvPool& pool,
                                               std::span<const int32_t> slots,
                                               std::span<const float> queries);

// [slots, head_dim]: each row's keys, averaged over layers and heads.
absl::StatusOr<std::vector<float>> MeanKeys(const Model& model, const KvPool& pool,
                                            std::span<const int32_t> slots);

}  // namespace memshift
