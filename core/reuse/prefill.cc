#include "core/reuse/prefill.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/reuse/fill.h"
#include "core/reuse/prompt_prefixes.h"

namespace memshift {

absl::StatusOr<PrefillResult> Prefill(Batcher& batcher, KvMemory& memory, const Prompt& prompt,
                                      const PrefillOptions& options, const PrefillHooks& hooks) {
  const int size = prompt.tokens.size();
  const PromptPrefixes prefixes(memory, prompt, options);
  PrefillReport report;
  int cached = 0;
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(Rows rows, memory.admission().Admit(size, hooks.interrupt, [&] {
    PromptPrefixes::Match match = prefixes.Find();
    cached = match.rows.size();
    report.exact_tokens = match.exact_tokens;
    report.session_tokens = cached - match.exact_tokens;
    return std::move(match.rows);
  }));
  report.queue_time = absl::Now() - start;
  RETURN_IF_ERROR(hooks.on_admitted());

  std::vector<int> wanted;
  for (size_t i = 0; i < prompt.memories.size(); ++i) {
    if (prompt.memories[i].first >= cached) wanted.push_back(i);
  }
  Fill fill{.tokens = prompt.tokens,
            .held = std::vector<bool>(size),
            .sequence = {.slots = rows.slots(),
                         .reused = FetchMemories(batcher.model(), prompt, wanted, options, hooks,
                                                 report)},
            .interrupt = hooks.interrupt};
  std::fill_n(fill.held.begin(), cached, true);
  if (hooks.on_layer) fill.on_layer = [&](int layer) { return hooks.on_layer(layer, rows); };
  RETURN_IF_ERROR(FillRows(batcher, memory.pool(), options, fill, report));

  const auto& reused = fill.sequence.reused;
  prefixes.Keep(rows, report.session_tokens > 0 ? report.exact_tokens
                      : reused.empty()          ? size
                                                : reused.front().first_entry);
  return PrefillResult{std::move(rows), std::move(fill.sequence.logits), report};
}

}  // namespace memshift
