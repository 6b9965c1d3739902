#include "core/model/watch.h"

#include <utility>

namespace memshift {

void QueueWatch(const Model& model, int rank, const Workspace& work,
                std::span<const WatchedRows> watched, int layer, KvLayer kv) {
  Device& device = model.backend().device(rank);
  const HeadShape& heads = model.shard(rank).heads;
  bool restart = layer == 0;
  for (size_t i = 0; i < watched.size(); ++i) {
    const auto& [sequence, first_row, rows, first_slot] = watched[i];
    const Bf16* qkv = work.qkv.Row(first_row);
    if (sequence->watch.kind == Watch::Kind::kMeanQuery) {
      float* mean = work.mean_queries + (i * model.config().depth() + layer) * heads.query_width();
      device.Run(MeanQueriesOp{qkv, mean, rows, heads});
    } else {
      device.Run(AttentionMassOp{
          qkv, work.queries.in_pool.visible + first_row, work.first_slots + first_row, work.slots,
          kv.sides[kKey], work.mass, work.mass_scratch, rows, work.entries, heads,
          std::exchange(restart, false), model.config().layers[layer].attention.window});
    }
  }
}

absl::Status ReadWatch(const Model& model, int rank, const Workspace& work,
                       std::span<const WatchedRows> watched) {
  const size_t layers = model.config().depth();
  const size_t width = model.shard(rank).heads.query_width();
  const size_t whole_width = model.config().heads.query_width();
  for (size_t i = 0; i < watched.size(); ++i) {
    Sequence& sequence = *watched[i].sequence;
    const bool queries = sequence.watch.kind == Watch::Kind::kMeanQuery;
    std::vector<float> share(queries ? layers * width : sequence.slots.size());
    RETURN_IF_ERROR(model.backend().device(rank).Copy(
        share.data(),
        queries ? work.mean_queries + i * share.size() : work.mass + watched[i].first_slot,
        share.size() * sizeof(float)));
    if (rank == 0) sequence.watched.assign(queries ? layers * whole_width : share.size(), 0);
    for (size_t j = 0; j < share.size(); ++j) {
      sequence.watched[queries ? j / width * whole_width + rank * width + j % width : j] +=
          share[j];
    }
  }
  return absl::OkStatus();
}

}  // namespace memshift
