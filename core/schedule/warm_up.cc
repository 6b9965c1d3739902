#include "core/schedule/warm_up.h"

#include <algorithm>

namespace memshift {
namespace {

constexpr int kLeastWarmRows = 16;
constexpr int kMostWarmStreams = 32;

}  // namespace

absl::Status WarmUp(Scheduler& scheduler, KvPool& pool, bool decodes) {
  const Model& model = scheduler.model();
  const BackendTraits& traits = model.backend().traits();
  if (!traits.has_own_memory || model.config().is_hybrid()) return absl::OkStatus();
  // Half, since background work may already want some rows.
  const int most =
      std::min({traits.batch_rows, model.config().context, pool.rows().capacity() / 2});
  const std::optional<Rows> rows = pool.rows().Allocate(most);
  if (!rows) return absl::OkStatus();
  const std::vector<TokenId> tokens(most);
  // The largest first: a workspace that grows moves, and a graph holds its addresses.
  for (int size = most; size >= kLeastWarmRows; size /= 2) {
    Sequence prefill{.slots = rows->slots().first(size)};
    prefill.Compute(0, std::span(tokens).first(size));
    RETURN_IF_ERROR(scheduler.Run({.pool = &pool, .sequences = {&prefill}}).status());
  }
  for (int streams = decodes ? std::min(kMostWarmStreams, most) : 0; streams > 0; --streams) {
    std::vector<Sequence> steps(streams);
    PassRequest request{.pool = &pool};
    for (int i = 0; i < streams; ++i) {
      steps[i] = {.slots = rows->slots().subspan(i, 1), .computed = {{}}, .decodes = true};
      if (ForwardPass::CanDraw(model)) steps[i].draw.emplace();
      request.sequences.push_back(&steps[i]);
    }
    // A graph is captured at a shape's second use.
    for (int use = 0; use < 2; ++use) RETURN_IF_ERROR(scheduler.Run(request).status());
  }
  return absl::OkStatus();
}

}  // namespace memshift
