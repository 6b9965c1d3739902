#include "core/model/attend.h"

#include <algorithm>
#include <numeric>

namespace memshift {
namespace {

// A head fetches the paged rows that have more than this share of its attention.
constexpr float kFetchShare = 1.0F / 512;

// A sliding layer's window ends before the pages of a row that scans.
bool ScansPages(const LayerSpec& layer) { return layer.attention.window == 0; }

}  // namespace

void QueueAttend(const Model& model, int rank, const Workspace& work, int layer, KvLayer kv) {
  Device& device = model.backend().device(rank);
  const Shard& shard = model.shard(rank);
  const LayerSpec& spec = model.config().layers[layer];
  const KvShape shape = model.config().kv();
  const PageBatch pages{work.pages,
                        layer * shape.heads + shape.HeadsOf(rank, model.backend().ranks()).first,
                        shard.heads};
  const bool expands = work.expanded_entries > 0;
  const bool scans = work.queries.scanning_count > 0 && ScansPages(spec);
  if (expands)
    device.Run(
        ExpandRowsOp{pages, work.expanded_sources, kv, work.expanded, work.expanded_entries});
  const Workspace::Queries& queries = expands ? work.queries.expanded : work.queries.in_pool;
  device.Run(AttendOp{work.qkv.data, queries.visible, expands ? work.expanded_slots : work.slots,
                      queries.tiles, expands ? work.expanded : kv, work.attended.data, queries.rows,
                      queries.tile_count, shard.heads, work.decodes, spec.attention.window,
                      shard.layers[layer].sinks.data(), work.log2_sums, scans});
  if (!scans) return;
  device.Run(ScanPagesOp{pages, work.queries.scanning, work.qkv.data, work.log2_sums,
                         work.attended.data, work.fetched, work.page_weights, work.page_sums,
                         work.queries.scanning_count, work.most_pages, kFetchShare});
}

absl::Status CountPagedReads(const Model& model, std::span<const Workspace> workspaces,
                             std::span<Sequence* const> batch) {
  const KvShape shape = model.config().kv();
  const size_t heads = model.shard(0).heads.query_heads;
  const double scanned_page = 1.0 * PageBlock::ScanBytes(shape.head_dim) * shape.heads *
                              std::ranges::count_if(model.config().layers, ScansPages);
  size_t first = 0;  // among the tallies
  for (Sequence* sequence : batch) {
    sequence->paged_reads = 0;
    const PagedRows* paged = sequence->paged;
    if (paged == nullptr || paged->rows.empty()) continue;
    if (!sequence->scans) {
      for (const ComputedToken& token : sequence->computed) {
        sequence->paged_reads += std::ranges::upper_bound(paged->rows, token.entry, {},
                                                          &PagedRows::Row::entries_before) -
                                 paged->rows.begin();
      }
      continue;
    }
    double bytes = scanned_page * paged->pages.size() * sequence->computed.size();
    std::vector<int32_t> fetched(sequence->computed.size() * heads);
    for (size_t rank = 0; rank < workspaces.size(); ++rank) {
      RETURN_IF_ERROR(model.backend().device(rank).Copy(
          fetched.data(), workspaces[rank].fetched + first, fetched.size() * sizeof(int32_t)));
      bytes += std::accumulate(fetched.begin(), fetched.end(), 0.0) *
               PageBlock::RowBytes(shape.head_dim);
    }
    first += fetched.size();
    sequence->paged_reads = bytes / shape.token_bytes();
  }
  return absl::OkStatus();
}

}  // namespace memshift
