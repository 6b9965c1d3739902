#include "core/reuse/prefill.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "core/reuse/fill.h"
#include "core/reuse/prompt_prefixes.h"
#include "fmt/format.h"

namespace memshift {

std::string PrefillOptions::Repairer() const {
  if (mode != Mode::kRepair) return "";
  return fmt::format("{} {} {}", ChosenMethod().name, ChosenRatio(),
                     choice ? static_cast<int>(choice->caution) : -1);
}

absl::StatusOr<PrefillResult> Prefill(Batcher& batcher, KvMemory& memory, const Prompt& prompt,
                                      const PrefillOptions& options, const PrefillHooks& hooks) {
  const int size = prompt.tokens.size();
  const PromptPrefixes prefixes(memory, prompt, options);
  PromptPrefixes::Match match;
  std::vector<int32_t> renewed;  // An earlier turn's rows are shared, so these get new ones.
  const absl::Time start = absl::Now();
  ASSIGN_OR_RETURN(Rows rows, memory.admission().Admit(options.tenant, size, hooks.interrupt, [&] {
    match = prefixes.Find();
    renewed = NewlyNeeded(options, match.stale);
    return std::exchange(match.rows, {}).Without(renewed);
  }));
  const int cached = match.stale.size();
  rows.Spread(renewed);
  PrefillReport report{
      .exact_tokens = match.exact_tokens,
      .session_tokens = cached - match.exact_tokens - static_cast<int>(renewed.size()),
      .queue_time = absl::Now() - start};
  RETURN_IF_ERROR(hooks.on_admitted());

  std::vector<int> wanted;
  for (size_t i = 0; i < prompt.memories.size(); ++i) {
    if (prompt.memories[i].first >= cached) wanted.push_back(i);
  }
  Fill fill{.tokens = prompt.tokens,
            .held = std::vector<bool>(size),
            .needed = NeededTokens(options, size),
            .stale = std::move(match.stale),
            .sequence = {.slots = rows.slots(),
                         .reused = FetchMemories(batcher.model(), prompt, wanted, options, hooks,
                                                 report)},
            .interrupt = hooks.interrupt};
  fill.stale.resize(size);
  std::fill_n(fill.held.begin(), cached, true);
  for (const int32_t token : renewed) fill.held[token] = false;
  if (hooks.on_layer) fill.on_layer = [&](int layer) { return hooks.on_layer(layer, rows); };
  RETURN_IF_ERROR(FillRows(batcher, memory.pool(), options, fill, report));

  const auto& reused = fill.sequence.reused;
  const int exact = cached > match.exact_tokens ? match.exact_tokens
                    : reused.empty()            ? size
                                                : reused.front().first_entry;
  prefixes.KeepExact(rows, exact);
  if (exact < size) {
    const int inherited = cached > match.exact_tokens ? cached - renewed.size() : 0;
    prefixes.KeepRepaired({rows.Share(0, size), exact, fill.stale}, inherited);
  }
  return PrefillResult{std::move(rows), std::move(fill.sequence.logits), report,
                       StalePassages(options, fill.stale)};
}

}  // namespace memshift
